"""`python build.py` is the vllm-images command, from this checkout."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if globals().get("__spec__") is not None:
        sys.exit(
            "This build.py hides the `build` module here. Run `make dist` to build the package."
        )
    try:
        from vllm_images.cli import main
    except ImportError:
        command = Path(__file__).resolve().parent / ".venv/bin/vllm-images"
        if not command.exists():
            sys.exit("vllm-images is not installed for this Python. Run `make setup` first.")
        os.execv(command, [str(command), *sys.argv[1:]])
    main()

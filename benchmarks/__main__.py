"""python -m benchmarks [NAME...] runs these, or all; it exits 1 if a goal is missed."""

import subprocess
import sys

_WITH_AN_ENGINE = ("published", "inspection", "embedded", "builders")
NAMES = ("launcher", "scale", "check", "reports", "dry_start", *_WITH_AN_ENGINE)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(NAMES)}")
    codes = []
    for name in names or NAMES:
        print(f"\n== {name}", flush=True)
        # A new engine of its own is the only way for Docker to be really cold.
        engine = ["bash", "ci/with-engine.sh"] if name in _WITH_AN_ENGINE else []
        codes.append(
            subprocess.run([*engine, sys.executable, "-m", f"benchmarks.{name}"]).returncode
        )
    return int(any(codes))


sys.exit(main(sys.argv[1:]))

"""The `vllm` command of a stand-in base, which has no accelerator stack to serve with.

It prints what it was given as one line of JSON. With STANDIN_LISTEN=1 it then answers on its
port until SIGTERM, and exits 42.
"""

import getpass
import http.server
import json
import os
import signal
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/health" else 404)
        self.end_headers()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
    given = {"argv": ["vllm", *sys.argv[1:]], "env": dict(os.environ), "pid": os.getpid()}
    print(json.dumps(given | {"user": getpass.getuser(), "uid": os.getuid()}), flush=True)
    if os.environ.get("STANDIN_LISTEN"):
        port = sys.argv[sys.argv.index("--port") + 1] if "--port" in sys.argv else "8000"
        http.server.HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()

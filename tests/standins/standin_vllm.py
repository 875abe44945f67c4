"""The `vllm` command of a stand-in base, which has no accelerator stack to serve with.

It prints what it was given as one line of JSON. With STANDIN_LISTEN=1 it then answers on its
port until SIGTERM, and exits 42. With STANDIN_LISTEN=chat it also makes up answers and counters.
"""

import getpass
import http.server
import json
import os
import signal
import sys


def flag(name: str, default: str) -> str:
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/health" else 404)
        self.end_headers()


class Chat(Handler):
    """Each request drafts twice: one draft is accepted whole, and the other not at all."""

    requests = 0

    def do_GET(self) -> None:
        if self.path == "/v1/models":
            self.reply(json.dumps({"data": [{"id": "model"}]}))
        elif self.path == "/metrics":
            self.reply("" if "--disable-log-stats" in sys.argv else self.counters())
        else:
            super().do_GET()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "Crash." in str(body):
            os._exit(1)
        Chat.requests += 1
        usage = {"completion_tokens": body["max_tokens"]}
        self.reply(json.dumps({"choices": [{"text": "one"}], "usage": usage}))

    def counters(self) -> str:
        lines = [f"vllm:request_success_total {self.requests}"]
        if length := json.loads(flag("--speculative-config", "{}")).get("num_speculative_tokens"):
            each = {"drafts_total": 2, "draft_tokens_total": 2 * length}
            each["accepted_tokens_total"] = length
            each |= {f'accepted_tokens_per_pos_total{{position="{n}"}}': 1 for n in range(length)}
            lines += [f"vllm:spec_decode_num_{k} {n * self.requests}" for k, n in each.items()]
        return "\n".join(lines)

    def reply(self, text: str) -> None:
        key = flag("--api-key", os.environ.get("VLLM_API_KEY", ""))
        is_guarded = key and self.path.startswith("/v1")
        is_refused = is_guarded and self.headers["Authorization"] != f"Bearer {key}"
        self.send_response(401 if is_refused else 200)
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
    given = {"argv": ["vllm", *sys.argv[1:]], "env": dict(os.environ), "pid": os.getpid()}
    print(json.dumps(given | {"user": getpass.getuser(), "uid": os.getuid()}), flush=True)
    if mode := os.environ.get("STANDIN_LISTEN"):
        address = ("127.0.0.1", int(flag("--port", "8000")))
        http.server.HTTPServer(address, Chat if mode == "chat" else Handler).serve_forever()

"""Loopback servers for the faults that a real registry or index cannot be made to show."""

import http.client
import http.server
import socket
import struct
import threading
from contextlib import contextmanager, suppress


class Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x16":  # a TLS greeting, answered as a real registry does
            self.rfile.read1()
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def respond(self):
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        with suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_CONNECT = respond

    def log_message(self, *_):
        pass

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def reply(self, status, content=b"", headers=(), cut_at=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[:cut_at])

    def reset(self):
        """Drop the connection as a crash does."""
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def ask(self, address, without=(), body=None):
        """What the real server at `address` answers to this request, or to it with another body."""
        dropped = ("Transfer-Encoding", "Content-Length", "Authorization", *without)
        names = (name for name in self.headers if name not in dropped)
        headers = {name: ", ".join(self.headers.get_all(name)) for name in names}
        connection = http.client.HTTPConnection(address)
        connection.request(self.command, self.path, self.body() if body is None else body, headers)
        with connection.getresponse() as answer:
            kept = [each for each in answer.getheaders() if each[0] != "Transfer-Encoding"]
            return answer.status, answer.read(), kept


@contextmanager
def serving(answer, tls=None):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.answer, server.seen, server.address = answer, [], f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()

"""Servers on loopback: a web server that honours ranges and misbehaves on request, and S3."""

import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        server.requests.append(self)
        wanted = self.headers.get("Range", "").removeprefix("bytes=")
        self.first = int(wanted.split("-")[0] or 0)
        fault = server.decide(self)
        if fault == "hang":
            return server.closing.wait(60)
        if fault == "busy":
            self.send_response(429)
            self.send_header("Retry-After", "3")
            self.send_header("Content-Length", "0")
            return self.end_headers()
        if isinstance(fault, int):
            return self.send_error(fault)
        path = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not isinstance(fault, bytes) and not path.is_file():
            return self.send_error(404)
        data = fault if isinstance(fault, bytes) else path.read_bytes()
        body = data[self.first : int(wanted.split("-")[1]) + 1] if wanted else data
        self.send_response(206 if wanted else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{path.stat().st_mtime_ns if path.is_file() else 0}"')
        self.send_header("Content-Length", str(len(body)))
        if wanted:
            self.send_header("Content-Range", f"bytes {self.first}-{self.first + len(body) - 1}/{len(data)}")
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    do_HEAD = do_GET


@contextmanager
def serve(folder, decide=lambda request: None):
    """Serve a folder. `decide` may answer a request with "drop", "hang", "busy", a status or a body of its own.

    It runs in this process, so a client that waits for it while holding the GIL hangs.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.decide, server.requests, server.closing = folder, decide, [], threading.Event()
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def faults(pending, offset=0):
    """The first requests at or past `offset` each meet one of the pending faults."""
    return lambda request: pending.pop() if pending and request.first >= offset else None


@contextmanager
def serve_s3():
    code = (
        "import time; from moto.server import ThreadedMotoServer as S; s = S('127.0.0.1', 0, False); s.start();"
        "print(s.get_host_and_port()[1], flush=True); time.sleep(300)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()

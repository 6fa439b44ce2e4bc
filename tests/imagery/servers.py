"""A web server on loopback that honours ranges, and misbehaves on request.

It has a process of its own, because rasterio holds the GIL during some requests.
"""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        path = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if path.name == "faults-left":
            return self.send_error(400 + len(self.server.faults))
        if not path.is_file():
            return self.send_error(404)
        data, wanted = path.read_bytes(), self.headers.get("Range")
        first, last = map(int, wanted.removeprefix("bytes=").split("-")) if wanted else (0, len(data) - 1)
        fault = self.server.faults.pop() if self.server.faults and first >= self.server.offset else None
        if fault == "hang":
            return time.sleep(30)
        if isinstance(fault, int):
            return self.send_error(fault)
        body = data[first : last + 1]
        self.send_response(206 if wanted else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.send_header("Content-Length", str(len(body)))
        if wanted:
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    do_HEAD = do_GET


@contextmanager
def running(*arguments):
    """Start a Python program that prints its port, and yield its address."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def serve(folder, faults=(), offset=0):
    """Serve a folder. The first requests at or past `offset` each meet a fault: "drop", "hang" or a status."""
    return running(__file__, folder, json.dumps(faults), offset)


def serve_s3():
    code = (
        "import time; from moto.server import ThreadedMotoServer as S; s = S('127.0.0.1', 0, False); s.start();"
        "print(s.get_host_and_port()[1], flush=True); time.sleep(300)"
    )
    return running("-c", code)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.folder, server.faults, server.offset = Path(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3])
    print(server.server_port, flush=True)
    server.serve_forever()

"""Serves the page to the user's own browser, and to nothing else."""

import json
import logging
import re
import secrets
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from tilecar.core.errors import SettingError, TilecarError
from tilecar.pages.check.checking import Checking, Finished

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_FILES = {each.name: each for each in (files(__package__) / "static").iterdir()}
_FILES |= {"": _FILES["index.html"], "viewport.js": files("tilecar.pages") / "viewport.js"}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PLOT = re.compile(r"plots/([0-9]{1,18})(/\w+\.jpg)?")
_MAX_BODY_BYTES = 4_000_000
"""Some 40,000 changes to one plot."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(socketserver.ThreadingTCPServer):
    """Listens on loopback. It is no `HTTPServer`, which looks its own name up in the DNS."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two programs share the port
    request_queue_size = 32

    def __init__(self, checking: Checking, port: int) -> None:
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            why = getattr(error, "strerror", None) or "there is no such port"
            raise SettingError(f"--port {port} cannot be used: {why}. Choose another, or leave it out.") from None
        port = self.server_address[1]
        self.checking, self.token = checking, secrets.token_urlsafe(24)
        self.hosts = {f"{name}:{port}".removesuffix(":80") for name in (_LOOPBACK, "localhost")}
        self.url = f"http://{_LOOPBACK}:{port}/{self.token}/"
        self.is_done = threading.Event()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Pass over a browser that has hung up."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """Log no request, since each holds the token."""

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def _answer(self) -> None:
        token, slash, route = self.path.partition("?")[0].removeprefix("/").partition("/")
        host = self.headers.get("Host", "")
        is_ours = host in self.server.hosts and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if not (is_ours and slash and secrets.compare_digest(token.encode(), self.server.token.encode())):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that tilecar check last printed.")
            return
        try:
            self._get(route) if self.command == "GET" else self._post(route)
        except TilecarError as error:
            self._send_json({"error": str(error)})
        except Exception as error:
            if isinstance(error, ConnectionError) or self.server.is_done.is_set():  # stopping ends any read
                return
            log.exception("The page's request failed: %r", error)
            self._send_json({"error": f"tilecar failed: {error!r}"}, HTTPStatus.INTERNAL_SERVER_ERROR)

    def _get(self, route: str) -> None:
        checking, plot = self.server.checking, _PLOT.fullmatch(route)
        if file := _FILES.get(route):
            self._send(file.read_bytes(), f"{_TYPES[PurePath(file.name).suffix]}; charset=utf-8")
        elif route == "sample":
            self._send_json(checking.sample())
        elif plot and plot[2]:
            self._send(checking.picture(int(plot[1])), "image/jpeg")
        elif plot:
            self._send_json(checking.plot(int(plot[1])))
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _post(self, route: str) -> None:
        checking, plot = self.server.checking, _PLOT.fullmatch(route)
        try:
            if not 0 <= (size := int(self.headers.get("Content-Length", ""))) <= _MAX_BODY_BYTES:
                raise ValueError(size)
            body = json.loads(self.rfile.read(size))
            finished = plot and Finished.parse(body)
        except (ValueError, TypeError, KeyError, RecursionError):
            self._refuse(HTTPStatus.BAD_REQUEST, "That is not what the page sends.")
            return
        if plot and finished:
            self._send_json({"saved": checking.finish(int(plot[1]), finished)})
        elif route == "more":
            checking.add_plots()
            self._send_json({})
        elif route == "stop":
            self._send_json({})
            self.server.is_done.set()
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        self._send(why.encode(), "text/plain; charset=utf-8", status)

    def _send_json(self, answer: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(json.dumps(answer).encode(), "application/json", status)

    def _send(self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

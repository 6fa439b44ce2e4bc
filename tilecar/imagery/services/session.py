"""Every request to a service: over a few connections, patiently, and with credentials for their own server only."""

import contextlib
import email.utils
import json
import logging
import os
import random
import re
import ssl
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import certifi
import urllib3

from tilecar.core.errors import SettingError
from tilecar.gdal.calls import Stopped
from tilecar.gdal.settings import USER_AGENT, Settings
from tilecar.imagery.services.address import Address, basic_login

T = TypeVar("T")

CONNECTIONS = 4
_MOST_CONNECTIONS = 32
_PAUSES_S = (0.3, 0.6, 1.2, 2.4)
"""Before each further attempt, unless the server says how long."""
_ATTEMPTS_WHEN_TOLD = 10
_LONGEST_PAUSE_S = 300
_PASSING = {408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
_HOPELESS = 8
"""After so many requests in a row have spent their retries, the next get none."""
_REDIRECTS = 5
_MAX_BYTES = 128 << 20
_PIECE_BYTES = 1 << 16
_CONNECT_S = 20

_requesting = threading.local()
for _logger in ("connectionpool", "connection", "poolmanager", "response", "util.retry"):  # they log whole URLs
    logging.getLogger(f"urllib3.{_logger}").addFilter(lambda _: not getattr(_requesting, "is_on", False))


class RequestError(OSError):
    """A request came to nothing. The message is free of credentials."""

    def __init__(self, why: str, *, may_pass: bool = False, reply: "Reply | None" = None) -> None:
        super().__init__(why)
        self.may_pass, self.reply = may_pass, reply


@dataclass(frozen=True, repr=False)
class Reply:
    """A server's answer."""

    url: str
    status: int
    headers: urllib3.HTTPHeaderDict
    body: bytes
    seconds: float

    def complaint(self, address: Address) -> str:
        """Say what the server said in place of what was asked for."""
        text = self.body[:20_000].decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError, TypeError):  # ArcGIS
            error = json.loads(text)["error"]
            text = f"{error['code']} {error['message']}"
        text = re.sub(r"(?is)<(head|style|script)\b.*?</\1>|<!\[CDATA\[|\]\]>", " ", text)
        text = " ".join(address.scrub(re.sub(r"<[^<>]*>", " ", text)).split())[:200].rstrip(". ")
        words = f" ({text})" if text and text.isprintable() and "\ufffd" not in text else ""
        if self.status == HTTPStatus.OK:
            return f"the server sent an error{words}"
        phrase = next((each.phrase for each in HTTPStatus if each == self.status), "")
        return f"the server answered {self.status} {phrase}".strip() + words


def connections() -> int:
    """Return how many requests may be under way at once."""
    given = os.environ.get("TILECAR_CONNECTIONS", str(CONNECTIONS))
    if not given.isdecimal() or not 1 <= int(given) <= _MOST_CONNECTIONS:
        raise SettingError(f"TILECAR_CONNECTIONS is {given}. Give a number from 1 to {_MOST_CONNECTIONS}.")
    return int(given)


class Session:
    """The connections of one scan. It can be used again after `close`, but not after `stop`."""

    def __init__(self, settings: Settings) -> None:
        self.connections = connections()
        self._options, self._timeout_s = settings.options, min(settings.timeout_s, threading.TIMEOUT_MAX / 2)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._slots = threading.Semaphore(self.connections)
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads = self._spent = 0
        self._quiet_until = 0.0
        self._given_up: dict[str, str] = {}

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Call a function that makes a request, once a connection is free."""
        future: Future[T] = Future()
        with self._lock:
            self._queue.append((future, function))
            if self._threads < self.connections:
                self._threads += 1  # daemons, unlike an executor's, so that a stalled server holds up no exit
                threading.Thread(target=self._work, name="tilecar-fetch", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                future, function = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

    def wait(self, future: Future[T]) -> T:
        """Return the result of what was submitted."""
        while not self._stop.is_set() and not future.cancelled():
            with contextlib.suppress(TimeoutError):
                return future.result(0.1)
        raise Stopped

    def close(self) -> None:
        """Drop what has not started, and hang up."""
        with self._lock:
            while self._queue:
                self._queue.pop()[0].cancel()
            for pool in self._pools.values():
                pool.clear()

    def stop(self) -> None:
        """End every wait, now and later, with `Stopped`."""
        self._stop.set()
        self.close()

    def request(
        self,
        address: Address,
        url: str,
        *,
        post: object = None,
        is_whole: Callable[[bytes], bool] = lambda _: True,
        is_wanted: Callable[[bytes], bool] = lambda _: True,
    ) -> Reply:
        """Return the final answer, whatever its status. Raises `RequestError` when the retries are spent.

        `post` is a JSON body. Reading stops early unless the first bytes are `is_wanted`.
        """
        host, attempt = urlsplit(url).netloc, 0
        while True:
            self._pause_until(0)
            if why := self._given_up.get(host):
                raise RequestError(why, may_pass=True)
            reply = status = told_s = None
            try:
                reply = self._follow(address, url, post, is_wanted)
                if (status := reply.status) not in _PASSING and (status != HTTPStatus.OK or is_whole(reply.body)):
                    self._spent = 0
                    return reply
                why = reply.complaint(address) if status in _PASSING else "the picture is cut short"
                told_s = _retry_after_s(reply)
            except urllib3.exceptions.HTTPError as error:
                why = _in_words(error, address)
            if told_s is not None and told_s > _LONGEST_PAUSE_S:
                self._given_up[host] = f"{why}, and asks to be left alone for {told_s / 60:,.0f} minutes"
                continue
            pause_s = max(told_s or 0, _PAUSES_S[min(attempt, len(_PAUSES_S) - 1)] * random.uniform(1, 1.3))
            if told_s is not None or status == HTTPStatus.TOO_MANY_REQUESTS:  # that is meant for all connections
                self._quiet_until = max(self._quiet_until, time.monotonic() + pause_s)
            attempt += 1
            is_told = told_s is not None and status == HTTPStatus.TOO_MANY_REQUESTS
            if self._spent >= _HOPELESS or attempt > (_ATTEMPTS_WHEN_TOLD if is_told else len(_PAUSES_S)):
                self._spent += 1
                if self._spent > _HOPELESS and status in (None, HTTPStatus.TOO_MANY_REQUESTS):
                    self._given_up[host] = why
                raise RequestError(why, may_pass=True, reply=reply)
            self._pause_until(time.monotonic() + pause_s)

    def _pause_until(self, moment: float) -> None:
        while not self._stop.is_set():
            if (left_s := max(moment, self._quiet_until) - time.monotonic()) <= 0:
                return
            self._stop.wait(left_s)
        raise Stopped

    def _follow(self, address: Address, url: str, post: object, is_wanted: Callable[[bytes], bool]) -> Reply:
        for _ in range(_REDIRECTS + 1):
            if urlsplit(url).scheme not in ("http", "https"):
                raise RequestError("it points to something that is no web address")
            _requesting.is_on = True
            try:
                with self._slots:
                    reply = self._once(url, self._headers(address, url), post, is_wanted)
            finally:
                _requesting.is_on = False
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            url, post = address.follow(reply.headers["location"], url), None if reply.status == 303 else post
        raise RequestError("the server redirects in circles")

    def _once(self, url: str, headers: dict[str, str], post: object, is_wanted: Callable[[bytes], bool]) -> Reply:
        started = time.monotonic()
        response = self._pool(url).request(
            "GET" if post is None else "POST",
            url,
            headers=headers,
            json=post,
            redirect=False,
            retries=False,
            preload_content=False,
            timeout=urllib3.Timeout(connect=min(_CONNECT_S, self._timeout_s), read=self._timeout_s),
        )
        body, is_read = bytearray(), False
        try:
            while piece := response.read1(_PIECE_BYTES):
                body += piece
                if len(body) == len(piece) and not is_wanted(piece):
                    break
                if len(body) > _MAX_BYTES:
                    raise RequestError(f"the answer is over {_MAX_BYTES >> 20} MB")
                if time.monotonic() - started > self._timeout_s:
                    raise urllib3.exceptions.TimeoutError
            else:
                is_read = True
        finally:
            if not is_read:  # the connection is of no use to the next request
                response.close()
            response.release_conn()
        return Reply(url, response.status, response.headers, bytes(body), time.monotonic() - started)

    def _headers(self, address: Address, url: str) -> dict[str, str]:
        headers = {"User-Agent": self._options.get("GDAL_HTTP_USERAGENT", USER_AGENT), "Accept-Encoding": "gzip"}
        if address.is_home(url):
            if login := self._options.get("GDAL_HTTP_USERPWD"):
                headers |= basic_login(*login.partition(":")[::2])
            if bearer := self._options.get("GDAL_HTTP_BEARER"):
                headers["Authorization"] = f"Bearer {bearer}"
            for line in re.split(r"\r?\n|,(?=\s*\"?[\w-]+:)", self._options.get("GDAL_HTTP_HEADERS", "")):
                name, colon, value = line.strip(' "').partition(":")
                headers |= {name: value.strip()} if colon else {}
            headers |= address.headers
        return headers

    def _pool(self, url: str) -> urllib3.PoolManager:
        scheme, host, *_ = urlsplit(url)
        with self._lock:
            if (scheme, host) not in self._pools:
                layout: dict[str, Any] = {"maxsize": self.connections}
                layout |= {"ssl_context": _trust()} if scheme == "https" else {}
                if proxy := self._proxy(scheme, host):
                    login = self._options.get("GDAL_HTTP_PROXYUSERPWD") or urllib3.util.parse_url(proxy).auth
                    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
                    self._pools[scheme, host] = urllib3.ProxyManager(proxy, proxy_headers=headers, **layout)
                else:
                    self._pools[scheme, host] = urllib3.PoolManager(**layout)
            return self._pools[scheme, host]

    def _proxy(self, scheme: str, host: str) -> str | None:
        proxy = self._options.get(f"GDAL_{scheme.upper()}_PROXY") or self._options.get("GDAL_HTTP_PROXY")
        if not proxy and not urllib.request.proxy_bypass(host):
            proxy = urllib.request.getproxies().get(scheme)
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _trust() -> ssl.SSLContext:
    """Trust what the system does, which a firm's proxy needs, and what GDAL's own requests do."""
    context = ssl.create_default_context()
    context.load_verify_locations(os.environ.get("CURL_CA_BUNDLE") or certifi.where())
    return context


def _retry_after_s(reply: Reply) -> float | None:
    """The header holds seconds or a date."""
    if (told := reply.headers.get("retry-after", "").strip()).isdecimal():
        return float(told)
    if until := email.utils.parsedate_tz(told):
        now = email.utils.parsedate_tz(reply.headers.get("date", ""))  # the server's clock may differ from ours
        return max(0, email.utils.mktime_tz(until) - (email.utils.mktime_tz(now) if now else time.time()))
    return None


def _in_words(error: Exception, address: Address) -> str:
    faults = urllib3.exceptions
    if isinstance(error, faults.NameResolutionError):
        return "the server's name is not known"
    if isinstance(error, faults.NewConnectionError | faults.ProxyError):
        return f"no connection could be made to the {'proxy' if isinstance(error, faults.ProxyError) else 'server'}"
    if isinstance(error, faults.TimeoutError):
        return "the server did not answer in time"
    if isinstance(error, faults.SSLError):
        return f"the secure connection failed ({address.scrub(str(error))})"
    return "the address is not valid" if isinstance(error, faults.LocationValueError) else "the connection broke off"

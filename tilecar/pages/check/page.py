"""`check`: opens the page, and keeps it running."""

import contextlib
import logging
import threading
import webbrowser
from pathlib import Path

from tilecar.core.quiet import no_new_filters
from tilecar.files.vectors.read import FilePath
from tilecar.imagery.options import Source
from tilecar.pages.check.checking import Checking, Progress
from tilecar.pages.check.server import Server

log = logging.getLogger(__name__)

_POLL_S = 0.1
"""How soon the server notices that it is to stop, and how soon Windows notices Ctrl-C."""


class CheckingPage:
    """A running page. Leaving its `with` block stops it."""

    def __init__(self, checking: Checking, port: int) -> None:
        self._checking, self._server = checking, Server(checking, port)
        self.url = self._server.url
        """The page's address, with its token."""
        threading.Thread(target=self._server.serve_forever, args=(_POLL_S,), daemon=True).start()

    @property
    def progress(self) -> Progress:
        """The `plots`, how many are `checked`, and the `estimate` so far with its `cars`, `low` and `high`."""
        return self._checking.progress()

    def wait(self) -> None:
        """Print the address, and serve until the user stops the page or presses Ctrl-C."""
        with self, contextlib.suppress(KeyboardInterrupt):
            log.info("Check the plots at this address. Each is saved as you finish it, and Ctrl-C stops.")
            print(self.url, flush=True)
            while not self._server.is_done.wait(_POLL_S):
                pass

    def close(self) -> None:
        """Stop serving. Every finished plot is in the file already."""
        self._server.is_done.set()
        self._server.shutdown()
        self._server.server_close()
        self._checking.close()

    def __enter__(self) -> "CheckingPage":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@no_new_filters()
def check(
    labels: FilePath, *, source: Source | None = None, port: int = 0, browser: bool = True, wait: bool = True
) -> CheckingPage:
    """Open a local page on which to correct a sample, one plot at a time.

    Args:
        labels: The GeoPackage that `sample` wrote. Each finished plot is saved in it at once.
        source: The imagery or the sample's bundle, if it has moved since the scan.
        port: The port on 127.0.0.1. By default a free one is taken.
        browser: Whether to open the page in the default browser.
        wait: Whether to print the address, and return only when the user stops the page or presses Ctrl-C.

    Returns:
        The page, with its `url` and its `progress`. Without `wait` it runs until you `close` it.
    """
    page = CheckingPage(Checking(Path(labels).expanduser(), source), port)
    if browser:  # on a thread, since some browsers do not return
        threading.Thread(target=webbrowser.open, args=(page.url,), daemon=True).start()
    if wait:
        page.wait()
    return page

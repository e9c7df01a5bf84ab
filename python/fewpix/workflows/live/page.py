"""A web page that shows the latest picture, served only to the local machine."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

import numpy as np
from PIL import Image

from fewpix.core.errors import FewpixError

_HOST = "127.0.0.1"
_PAGE = b"""<!doctype html>
<title>fewpix live</title>
<body style="margin: 0; background: #16181d; color: #ff6b5e; font: 20px sans-serif">
<p id="stopped" style="position: fixed; margin: 0; padding: 12px; background: #000" hidden>
Stopped: this is the last image.</p>
<img id="view" alt="The live view" style="display: block; width: 100vw; height: 100vh;
  object-fit: contain">
<script>
async function refreshView() {
  const view = document.getElementById("view"), notice = document.getElementById("stopped");
  try {
    const blob = await (await fetch("view.png", {cache: "no-store"})).blob();
    URL.revokeObjectURL(view.src);
    view.src = URL.createObjectURL(blob);
    notice.hidden = true;
  } catch {
    notice.hidden = false;
  }
  setTimeout(refreshView, notice.hidden ? 80 : 1000);
}
refreshView();
</script>
"""


class PageServer(ThreadingHTTPServer):
    """Serves the page at `url`.

    Attributes:
        picture: The uint8 RGB picture that the page shows, which any thread may replace.
    """

    picture = np.zeros((1, 1, 3), np.uint8)

    @property
    def url(self) -> str:
        """The page's address."""
        return f"http://{_HOST}:{self.server_port}/"


class _RequestHandler(BaseHTTPRequestHandler):
    server: PageServer

    def do_GET(self) -> None:
        # Another name may belong to a web site that resolves it to this machine.
        if self.headers.get("Host", "").partition(":")[0] not in (_HOST, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path == "/":
            self._send_content(_PAGE, "text/html; charset=utf-8")
        elif self.path == "/view.png":
            buffer = io.BytesIO()
            Image.fromarray(self.server.picture).save(buffer, "png", compress_level=1)
            self._send_content(buffer.getvalue(), "image/png")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Log nothing."""

    def _send_content(self, content: bytes, media_type: str) -> None:
        with suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)


@contextmanager
def serve_page(port: int) -> Iterator[PageServer]:
    """Serve the page on `port`, or on any free one if it is 0. Raise FewpixError if it is taken."""
    try:
        server = PageServer((_HOST, port), _RequestHandler)
    except (OSError, OverflowError) as error:
        raise FewpixError(f"cannot serve on `port={port}`: {error}; `port=0` is any") from error
    with server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

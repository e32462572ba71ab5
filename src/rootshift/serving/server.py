"""What both applications share: their errors, their page, their pictures, and running them."""

import io
import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

from rootshift import __version__
from rootshift.data.items import Item
from rootshift.data.preprocessing import Preprocessing
from rootshift.engine.fetching import thumbnails
from rootshift.errors import RootshiftError
from rootshift.serving.guard import PAGE_FILES, Guard, is_loopback, refusal

_PAGES = Path(__file__).parent / "pages"
_SHORTEST_TOKEN = 16
_SECONDS_TO_STOP = 5


def new_app(page: str) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(title="rootshift", version=__version__, docs_url=None, redoc_url=None)
    app.mount(PAGE_FILES, StaticFiles(directory=_PAGES))
    app.get("/", include_in_schema=False)(lambda: FileResponse(_PAGES / page))

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, RequestValidationError):
            faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
            error = HTTPException(422, "; ".join(faults))
        return refusal(
            error if isinstance(error, HTTPException) else HTTPException(422, str(error))
        )

    for kind in (HTTPException, RequestValidationError, RootshiftError):
        app.add_exception_handler(kind, refuse)
    return app


def json_response(content: Any) -> Response:
    """In ASCII, as the commands print it, so that any file name can be sent."""
    return Response(json.dumps(content), media_type="application/json")


def picture_response(item: Item | None, preprocessing: Preprocessing | None, side: int) -> Response:
    """Always encoded anew, so that no file's own bytes or metadata are sent."""
    (picture,) = thumbnails([item], preprocessing, side=side)
    if picture is None:
        raise HTTPException(404, "there is no such picture")
    picture.save(encoded := io.BytesIO(), "jpeg", quality=90)
    return Response(encoded.getvalue(), media_type="image/jpeg")


@contextmanager
def listening(host: str, port: int, token: str | None = None) -> Iterator[socket.socket]:
    """Enter this before the long work, so that a bad address is found at once."""
    if token is None and not is_loopback(host):
        raise RootshiftError(
            f"other machines could reach {host or 'every address'}, so it needs a token; "
            "set ROOTSHIFT_TOKEN or give --token"
        )
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isascii()):
        raise RootshiftError(f"a token needs at least {_SHORTEST_TOKEN} ASCII characters")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise RootshiftError(f"cannot listen on {host}, port {port}: {error}") from error
    with listener:
        # Or each reply's body would wait 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


@contextmanager
def running(app: FastAPI, listener: socket.socket, token: str | None = None) -> Iterator[str]:
    """Yield the address of the page. The server has its own thread, so it runs in a notebook."""
    config = uvicorn.Config(
        Guard(app, token),
        log_config=None,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
    )
    server, (host, port, *_) = uvicorn.Server(config), listener.getsockname()
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    finally:
        server.should_exit = True
        thread.join()

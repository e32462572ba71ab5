"""What a request must pass before the application sees it."""

import asyncio
import hmac
import ipaddress
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 32 * 2**20
MOST_REQUESTS = 64  # At once.
SECONDS_FOR_A_BODY = 30.0
PAGE_FILES = "/page/"
_WITHOUT_DATA = ("/", "/healthz")
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def refusal(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Guard:
    """Without a token, only this machine's own names are served, which defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token, self._under_way = app, token, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        self._under_way += 1
        try:
            self._check(scope["path"], Headers(scope=scope))
            body = [await _whole_body(receive)]
        except HTTPException as error:
            await refusal(error)(scope, receive, send_with_headers)
        else:

            async def replay() -> Message:
                return body.pop() if body else await receive()

            await self._app(scope, replay, send_with_headers)
        finally:
            self._under_way -= 1

    def _check(self, path: str, headers: Headers) -> None:
        host = headers.get("host", "")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not (self._token or is_loopback(name)):
            raise HTTPException(403, "without a token, the host must be 127.0.0.1 or localhost")
        has_data = path not in _WITHOUT_DATA and not path.startswith(PAGE_FILES)
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if headers.get("origin", f"//{host}").partition("//")[2] != host or (
            is_foreign and has_data
        ):
            raise HTTPException(403, "requests from other sites are refused")
        if self._token and has_data:
            given = headers.get("authorization", "").encode()
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                how = "send the token as the header Authorization: Bearer TOKEN"
                raise HTTPException(401, how, {"www-authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            raise _too_large()
        if self._under_way > MOST_REQUESTS and path != "/healthz":
            why = f"over {MOST_REQUESTS} requests are under way; try again shortly"
            raise HTTPException(503, why, {"retry-after": "1"})


async def _whole_body(receive: Receive) -> dict[str, Any]:
    body, has_more = bytearray(), True
    try:
        async with asyncio.timeout(SECONDS_FOR_A_BODY):
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise HTTPException(400, "the request was cut short")
                body += message.get("body", b"")
                has_more = message.get("more_body", False)
                if len(body) > MOST_BYTES:
                    raise _too_large()
    except TimeoutError:
        raise HTTPException(408, f"the body took over {SECONDS_FOR_A_BODY:g} seconds") from None
    return {"type": "http.request", "body": bytes(body)}


def _too_large() -> HTTPException:
    return HTTPException(413, f"the body is over the limit of {MOST_BYTES // 2**20} MB")

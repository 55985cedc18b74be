"""ASGI middleware that restricts the viewer's server to requests from its own page."""

import re
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port, as an SSH tunnel may change it.
_SECURITY_HEADERS = [
    (b"cache-control", b"no-store"),  # The browser must not keep medical images on disk.
    (b"content-security-policy", b"frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def _is_allowed_request(scope: Scope) -> bool:
    """Return whether the request comes from the viewer's page, or navigates to it."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host):  # After DNS rebinding, Host names the other site.
        return False
    if headers.get("origin") not in (None, f"http://{host}"):
        return False
    # An image or script element on another site sends no Origin. A link from there to the page itself is harmless.
    return scope["path"] == "/" or headers.get("sec-fetch-site") in (None, "none", "same-origin")


@dataclass
class SameOriginMiddleware:
    """A middleware that rejects cross-origin requests, and adds security headers to every response."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass an allowed request to `app`, and respond to any other with status 403."""

        async def send_with_security_headers(message: Message) -> None:
            if "headers" in message:
                message = {**message, "headers": [*message["headers"], *_SECURITY_HEADERS]}
            await send(message)

        if _is_allowed_request(scope):
            await self.app(scope, receive, send_with_security_headers)
        else:
            response = PlainTextResponse("The viewer accepts only same-origin requests.", HTTPStatus.FORBIDDEN)
            await response(scope, receive, send_with_security_headers)

"""ASGI middleware that restricts the viewer's server to requests with the token of its current run."""

import secrets
from http import HTTPStatus

from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_TOKEN_BYTES = 16
_REJECTION_MESSAGE = (
    "This address is incomplete, or belongs to an earlier run of the viewer. "
    "Reload the viewer from the address that `python -m endec.view` printed when it last started."
)


def _is_same_token(received_token: str, expected_token: str) -> bool:
    """Compare two tokens in constant time."""
    return secrets.compare_digest(received_token.encode(errors="replace"), expected_token.encode())


class AccessTokenMiddleware:
    """A middleware that serves `app` under a random path prefix.

    The page uses only relative URLs, so a tab from an earlier run never receives the results of this one. A cookie
    would not do: browsers send it to every port of the host, and share it between tabs.

    Attributes:
        page_path: The URL path of the page, which contains the token.
        launch_path: A URL path that redirects to `page_path` once. It is passed to the browser's command line, which
            other accounts can read.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._token = secrets.token_hex(_TOKEN_BYTES)
        self._launch_token = secrets.token_hex(_TOKEN_BYTES)
        self._is_launch_token_valid = True
        self.page_path = f"/{self._token}/"
        self.launch_path = f"/{self._launch_token}/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request with the token to the application without it, and respond to any other with status 403."""
        token, separator, remaining_path = scope["path"].removeprefix("/").partition("/")
        if _is_same_token(token, self._token):
            if separator:
                await self._app({**scope, "path": f"/{remaining_path}"}, receive, send)
            else:  # Relative URLs require the trailing slash.
                await RedirectResponse(self.page_path)(scope, receive, send)
        elif self._is_launch_token_valid and _is_same_token(token, self._launch_token):
            self._is_launch_token_valid = False
            await RedirectResponse(self.page_path)(scope, receive, send)
        else:
            await PlainTextResponse(_REJECTION_MESSAGE, HTTPStatus.FORBIDDEN)(scope, receive, send)

"""Keeps the other users of a machine out of the dashboard. They can all reach a port on loopback."""

import secrets

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

PARAMETER = "token"
_HEALTH_CHECK = "/_stcore/health"  # answers only `ok`
_REFUSAL = (
    "This dashboard needs its token. Open the address that `tracekit dashboard` printed, which ends in "
    f"?{PARAMETER}=..., and then open this link again. The token is new each time the command starts.\n"
)


class TokenGuard:
    """Stands in front of every route, and lets a request through only with the token.

    A browser brings the token once, in the URL. It gets a cookie and is sent on to the same URL without
    the token, so that no link copied from its address bar carries it.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == _HEALTH_CHECK
        answer = self._app if is_open else self._answer(HTTPConnection(scope))
        await answer(scope, receive, send)

    def _answer(self, request: HTTPConnection) -> ASGIApp:
        # Cookies ignore ports, so each dashboard that a browser has open needs a name of its own.
        cookie = f"tracekit-token-{request.url.port}"
        offered = (request.query_params.get(PARAMETER), request.cookies.get(cookie))
        if _comes_from_another_page(request) or not any(map(self._is_token, offered)):
            is_websocket = request.scope["type"] == "websocket"
            return WebSocketClose() if is_websocket else PlainTextResponse(_REFUSAL, 403)
        if PARAMETER in request.query_params and "text/html" in request.headers.get("accept", ""):
            redirect = RedirectResponse(request.url.remove_query_params(PARAMETER), 303)
            redirect.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return redirect
        return self._app

    def _is_token(self, text: str | None) -> bool:
        return text is not None and secrets.compare_digest(text.encode(), self._token.encode())


def _comes_from_another_page(request: HTTPConnection) -> bool:
    """A browser also sends the cookie on behalf of a page from another port of the same machine."""
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")

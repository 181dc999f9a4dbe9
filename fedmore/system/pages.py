"""Local web pages: files that anyone may load, and behind a token the data that they show."""

import secrets
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def page_app(folder: Path, api: APIRouter, token: str, public: APIRouter | None = None) -> FastAPI:
    """The page reads the token from after the # of its link, which is in no request and no log."""

    def require_token(authorization: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(HTTPStatus.UNAUTHORIZED)

    app = FastAPI(openapi_url=None)
    app.include_router(api, prefix="/api", dependencies=[Depends(require_token)])
    app.include_router(public or APIRouter())
    app.mount("/", StaticFiles(directory=folder, html=True))

    @app.middleware("http")
    async def add_headers(
        request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    return app

"""The readers' page. Images go by their place in a reader's own order, never by method."""

import secrets
import socket
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Response

from fedmore.system.address import LOOPBACK, Address, require_free
from fedmore.system.pages import page_app
from tasks.ct.study.store import Scores, Study


def _reader(reader: Annotated[str, Query(max_length=60, pattern=r"\S")]) -> str:
    return " ".join(reader.casefold().split())


Reader = Annotated[str, Depends(_reader)]
Position = Annotated[int, Query(ge=0, lt=2**31)]


def build_app(study: Study, token: str) -> FastAPI:
    api = APIRouter()

    @api.get("/readers")
    def readers() -> list[str]:
        return study.readers()

    @api.get("/progress")
    def progress(reader: Reader) -> list[Scores | None]:
        return study.progress(reader)

    @api.get("/pixels")
    def pixels(reader: Reader, position: Position) -> Response:
        if (content := study.pixels(reader, position)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return Response(content, media_type="application/octet-stream")

    @api.put("/scores", status_code=HTTPStatus.NO_CONTENT)
    def record(reader: Reader, position: Position, scores: Scores) -> None:
        if not study.record(reader, position, scores):
            raise HTTPException(HTTPStatus.NOT_FOUND)

    return page_app(Path(__file__).with_name("page"), api, token)


def serve(study: Study, port: int, announce: Callable[[str], None]) -> None:
    address, token = Address(LOOPBACK, port), secrets.token_urlsafe(24)
    require_free(address)
    with socket.create_server(address) as listener:
        announce(f"http://{Address(*listener.getsockname())}/#{token}")
        config = uvicorn.Config(build_app(study, token), log_level="error")
        uvicorn.Server(config).run([listener])

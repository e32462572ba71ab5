"""The endpoints behind the page of `label`."""

import secrets
from collections.abc import Callable

from fastapi import FastAPI
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from rootshift.aliases import Side
from rootshift.serving.label_session import AnswerKind, Conflict, LabelSession
from rootshift.serving.server import json_response, new_app, picture_response

_PICTURE_SIDES: dict[Side, int] = {"source": 160, "target": 720}
_LONGEST_NAME = 1000


class _OfItem(BaseModel):
    run: str
    row: int


class _Given(_OfItem):
    kind: AnswerKind
    name: str = Field("", max_length=_LONGEST_NAME)


def label_app(session: LabelSession, finish: Callable[[], str]) -> FastAPI:
    """`finish` saves the model, and says what came of it."""
    app, problem = new_app("label.html"), session.problem
    # A tab that is left over from an earlier run may show another target's rows.
    run = secrets.token_hex(4)

    def check_run(sent: _OfItem) -> None:
        if sent.run != run:
            raise HTTPException(409, "rootshift label was restarted. Please answer again.")

    @app.get("/state")
    def state() -> Response:
        return json_response({**session.state(), "run": run})

    @app.post("/answer")
    def answer(given: _Given) -> Response:
        check_run(given)
        try:
            session.answer(given.row, given.kind, given.name)
        except Conflict as conflict:
            raise HTTPException(409, str(conflict)) from None
        return state()

    @app.post("/undo")
    def undo(item: _OfItem) -> Response:
        check_run(item)
        session.undo(item.row)
        return state()

    @app.post("/learn")
    def learn() -> Response:
        return json_response(session.learn())

    @app.post("/finish")
    def save() -> Response:
        return json_response({"finding": finish()})

    @app.get("/pictures/{side}/{row}")
    def picture(side: Side, row: int) -> Response:
        items = (problem.source if side == "source" else problem.target).collection.items
        item = items[row] if 0 <= row < len(items) else None
        preprocessing = problem.encoder.preprocessing if problem.encoder else None
        return picture_response(item, preprocessing, _PICTURE_SIDES[side])

    return app

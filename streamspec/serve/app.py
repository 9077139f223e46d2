"""The HTTP routes. Their docstrings are the text of the OpenAPI page."""

import asyncio
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import Route
from starlette.types import Lifespan

from streamspec.core.incidents import list_incidents, portable_event
from streamspec.core.registry import Scale, check_scale, get_task
from streamspec.errors import BadRecord
from streamspec.preferences.leaderboard import describe_standing
from streamspec.records.keys import refuse_unknown_keys
from streamspec.report import page
from streamspec.report.content import Examples, content
from streamspec.serve.access import OPEN_ROUTES, Access
from streamspec.serve.examples import make_example
from streamspec.serve.fast_path import FastPath
from streamspec.serve.gate import Gate, json_reply
from streamspec.serve.metrics import ServerMetrics
from streamspec.serve.schemas import (
    Events,
    Leaderboard,
    Problem,
    Question,
    Questions,
    create_reply_models,
)
from streamspec.serve.watcher import ServedSnapshot, SnapshotWatcher

PROBLEMS: dict[int | str, dict[str, Any]] = {
    413: {"description": "The request is too large."},
    422: {"model": Problem, "description": "The request makes no sense."},
    503: {"model": Problem, "description": "There is no model yet."},
}
NO_LEADERBOARD = {"model": Problem, "description": "The model is not of votes or ratings."}
DEFAULT_ROWS = 100
SCALE_HELP = "For votes: elo gives 1000 + 400 / ln 10 times the log-odds."


def create_app(
    watcher: SnapshotWatcher,
    metrics: ServerMetrics,
    access: Access,
    max_request_bytes: int,
    lifespan: Lifespan[FastAPI],
) -> FastAPI:
    """Build one worker's routes."""
    app = FastAPIOffline(
        title="streamspec",
        summary="Predictions from the latest snapshot.",
        version=version("streamspec"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
    )

    def predict(question: Question) -> Response:
        """Predict the topics of a document, the preferences of a user, or the target of a row."""
        served = _require_ready(watcher)
        answer = _answer(served, question)
        metrics.predictions.inc()
        return json_reply({**answer, "snapshot": served.number})

    app.include_router(_create_model_routes(watcher, metrics, predict))
    _add_specification(app, watcher, needs_token=access.token_digest is not None)
    _add_probes(app, watcher, metrics)
    _add_live_report(app, watcher)
    app.add_exception_handler(HTTPException, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=max_request_bytes)
    app.add_middleware(FastPath, predict, watcher, max_request_bytes)
    app.add_middleware(Gate, access, metrics)  # the last to be added is the first to run
    return app


def _create_model_routes(
    watcher: SnapshotWatcher, metrics: ServerMetrics, predict: Callable[[Question], Response]
) -> APIRouter:
    replies = create_reply_models()
    routes = APIRouter(dependencies=[Depends(_check_parameters)], responses=PROBLEMS)

    routes.post("/predict", response_model=replies.answer)(predict)

    @routes.post("/predict/batch", response_model=replies.answers)
    def predict_batch(batch: Questions) -> Response:
        """Give several answers, in order and all from one snapshot."""
        served = _require_ready(watcher)
        answers = _answer_many(served, batch.records)
        metrics.predictions.inc(len(answers))
        return json_reply({"predictions": answers, "snapshot": served.number})

    @routes.get("/model", response_model=replies.description)
    def model(words: Annotated[int, Query(ge=0, le=1000)] = 10) -> Response:
        """Give so many rows of any leaderboard, and so many words or items of each component."""
        served = _require_snapshot(watcher)
        return json_reply({"snapshot": served.number, **served.snapshot.describe(words)})

    @routes.get("/leaderboard", response_model=replies.leaderboard, responses={404: NO_LEADERBOARD})
    def leaderboard(
        limit: Annotated[int, Query(ge=0, description="The most rows to give.")] = DEFAULT_ROWS,
        scale: Annotated[Scale, Query(description=SCALE_HELP)] = None,
    ) -> Response:
        """List the best items of a model of votes or ratings, even before it has any groups."""
        served = _require_snapshot(watcher)
        board = _describe_board(served.snapshot, limit, scale)
        return json_reply({"snapshot": served.number, **board})

    @routes.get("/events", response_model=Events)
    def events(since: Annotated[int, Query(ge=0)] = 0) -> Response:
        """List the alerts and other events whose numbers are above `since`."""
        served = _require_snapshot(watcher)
        logged = served.snapshot.events
        still_open = [each.alert.number for each in list_incidents(logged) if each.is_open]
        later = [portable_event(event) for event in logged if event.number > since]
        return json_reply(
            {"snapshot": served.number, "open_incidents": still_open, "events": later}
        )

    return routes


def _add_specification(app: FastAPI, watcher: SnapshotWatcher, needs_token: bool) -> None:
    """Have the OpenAPI page show requests that suit the snapshot of the moment, and any token."""

    def specify(_: Request) -> Response:
        served, specification = watcher.served, deepcopy(app.openapi())
        if served and served.snapshot.ready:
            example, schemas = make_example(served.snapshot), specification["components"]["schemas"]
            schemas["Question"]["examples"] = [example] if example else []
            schemas["Questions"]["examples"] = [{"records": schemas["Question"]["examples"]}]
        if needs_token:
            scheme = {"type": "http", "scheme": "bearer"}
            specification["components"]["securitySchemes"] = {"token": scheme}
            specification["security"] = [{"token": []}]
            for route in OPEN_ROUTES:
                specification["paths"][route]["get"]["security"] = []
        return json_reply(specification)

    app.routes.insert(0, Route("/openapi.json", specify))  # ahead of FastAPI's own


async def _check_parameters(request: Request) -> None:
    """Refuse a parameter in the URL that the route does not take."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    try:
        refuse_unknown_keys(request.query_params, known)
    except BadRecord as error:
        raise HTTPException(422, f"the URL: {error}") from None


def _add_probes(app: FastAPI, watcher: SnapshotWatcher, metrics: ServerMetrics) -> None:
    @app.get("/healthz", response_class=PlainTextResponse)
    async def health() -> str:
        """Say whether the server is up."""
        return "ok\n"

    @app.get("/readyz", response_class=PlainTextResponse, responses={503: PROBLEMS[503]})
    async def readiness(request: Request) -> str:
        """Say whether it has a model that can predict."""
        served = watcher.served
        if served and not served.snapshot.ready and not request.state.is_authorized:
            raise HTTPException(503, "the model is not ready")  # the reason describes the data
        _require_ready(watcher)
        return "ok\n"

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def exposition() -> Response:
        """Give the metrics in Prometheus's format."""
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)


class _ReportCache:
    """The live report's content, which is made once for each snapshot, if anyone asks for it."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()  # readers wait here, and not in the threads that predict
        self._served: ServedSnapshot | None = None
        self._body = self._etag = ""

    async def get(self, served: ServedSnapshot) -> tuple[str, str]:
        """Return the JSON and its ETag."""
        async with self._lock:
            if served is not self._served:
                body = await asyncio.to_thread(content, served.snapshot, Examples())
                self._served, self._body = served, body
                self._etag = f'"{sha256(body.encode()).hexdigest()[:32]}"'
            return self._body, self._etag


def _add_live_report(app: FastAPI, watcher: SnapshotWatcher) -> None:
    reports, empty_page = _ReportCache(), cache(page.live)

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return HTMLResponse(empty_page())

    @app.get("/report.json", include_in_schema=False)
    async def report_content(request: Request) -> Response:
        # These go in headers, which a reply of 304 brings up to date too.
        headers = {"Cache-Control": "no-cache", "Snapshot-Refused": str(int(watcher.is_behind))}
        served = watcher.served
        if not served:
            return Response(status_code=204, headers=headers)
        body, etag = await reports.get(served)
        headers |= {"ETag": etag, "Snapshot-Age": f"{served.age:.1f}"}
        if etag in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, 200, headers, "application/json")


def _require_snapshot(watcher: SnapshotWatcher) -> ServedSnapshot:
    served = watcher.served
    if not served:
        raise HTTPException(503, "there is no snapshot yet")
    return served


def _require_ready(watcher: SnapshotWatcher) -> ServedSnapshot:
    served = _require_snapshot(watcher)
    if not served.snapshot.ready:
        raise HTTPException(503, f"the model is not ready: {served.snapshot.reason}")
    return served


def _answer(served: ServedSnapshot, question: Question, where: str = "") -> Mapping[str, Any]:
    try:
        answer = served.snapshot.answer(question.asked_of(served.snapshot))
    except BadRecord as error:
        raise HTTPException(422, f"{where}{error}") from None
    return _with_id(question, answer)


def _answer_many(served: ServedSnapshot, questions: list[Question]) -> list[Mapping[str, Any]]:
    try:
        answers = served.snapshot.answer_many([x.asked_of(served.snapshot) for x in questions])
    except BadRecord:  # the refusal should name the first bad one
        return [_answer(served, x, f"records.{i}: ") for i, x in enumerate(questions)]
    return list(map(_with_id, questions, answers))


def _with_id(question: Question, answer: Mapping[str, Any]) -> Mapping[str, Any]:
    return answer if question.id is None else {"id": question.id, **answer}


def _describe_board(snapshot: Any, limit: int, scale: Scale) -> dict[str, Any]:
    if not get_task(snapshot.family).leaderboard:
        raise HTTPException(404, f"a model of {snapshot.family} has no leaderboard")
    try:
        check_scale(snapshot.family, scale)
    except ValueError as error:
        raise HTTPException(422, f"scale: {error}") from None
    rows = list(map(describe_standing, snapshot.leaderboard(limit, scale)))
    described = snapshot.describe(0) | {"leaderboard": rows}
    return {key: value for key, value in described.items() if key in Leaderboard.__annotations__}


def _explain(_: Request, error: Any) -> Response:
    """Reply to a bad request with one line, which quotes no value of the request."""
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error.body, bytes):
        return json_reply({"error": "send JSON, with Content-Type: application/json"}, 422)
    first = error.errors()[0]
    path = () if first["type"] == "json_invalid" else first["loc"][1:]
    where = ".".join(map(str, path))[:200] or "the body"
    return json_reply({"error": f"{where}: {first['msg'].removeprefix('Value error, ')}"}, 422)

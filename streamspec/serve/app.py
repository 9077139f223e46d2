"""The HTTP routes."""

import json
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from ipaddress import ip_address
from time import perf_counter
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from streamspec.errors import BadRecord
from streamspec.serve import schemas
from streamspec.serve.latest import Latest, Served
from streamspec.serve.live import add_live_page
from streamspec.serve.metrics import Metrics

PROBLEMS: dict[int | str, dict[str, Any]] = {
    413: {"description": "The request is too large."},
    422: {"model": schemas.Problem, "description": "The request makes no sense."},
    503: {"model": schemas.Problem, "description": "There is no model yet."},
}


def create(latest: Latest, max_request_bytes: int, hosts: Sequence[str] | None) -> FastAPI:
    """`hosts` are the names by which it may be asked, besides any address; None is every name."""
    app = FastAPIOffline(
        title="streamspec",
        summary="Predictions from the latest snapshot.",
        version=version("streamspec"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    metrics = Metrics(latest)
    _add_model_routes(app, latest, metrics)
    _add_probes(app, latest, metrics)
    add_live_page(app, latest)
    app.add_exception_handler(HTTPException, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=max_request_bytes)

    @app.middleware("http")
    async def handle(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
        started = perf_counter()
        if hosts is None or _is_known(request.url.hostname or "", hosts):
            response = await call(request)
        else:
            response = _json(
                {"error": "this host's name needs `streamspec serve --allow-host`"}, 400
            )
        route = getattr(request.scope.get("route"), "path", "other")  # never the caller's own text
        metrics.requests.labels(route, response.status_code).observe(perf_counter() - started)
        return response

    return app


def _add_model_routes(app: FastAPI, latest: Latest, metrics: Metrics) -> None:
    @app.post("/predict", response_model=schemas.Answer, responses=PROBLEMS)
    def predict(question: schemas.Question) -> Response:
        """The topics of a document, the preferences of a user, or the target of a row."""
        served = _ready(latest)
        answer = _answer(served, question)
        metrics.predictions.inc()
        return _json(answer | {"snapshot": served.number})

    @app.post("/predict/batch", response_model=schemas.Answers, responses=PROBLEMS)
    def predict_batch(batch: schemas.Batch) -> Response:
        """Several answers, in order and all from one snapshot."""
        served = _ready(latest)
        answers = [_answer(served, x, f"records.{i}: ") for i, x in enumerate(batch.records)]
        metrics.predictions.inc(len(answers))
        return _json({"predictions": answers, "snapshot": served.number})

    @app.get("/model", response_model=schemas.Description, responses=PROBLEMS)
    def model(words: Annotated[int, Query(ge=0, le=1000)] = 10) -> Response:
        """The components, heaviest first. Topics and groups have so many words or items."""
        served = _loaded(latest)
        return _json({"snapshot": served.number} | served.snapshot.describe(words))


def _add_probes(app: FastAPI, latest: Latest, metrics: Metrics) -> None:
    @app.get("/healthz", response_class=PlainTextResponse)
    async def health() -> str:
        """Whether the server is up."""
        return "ok\n"

    @app.get("/readyz", response_class=PlainTextResponse, responses={503: PROBLEMS[503]})
    async def readiness() -> str:
        """Whether it has a model that can predict."""
        _ready(latest)
        return "ok\n"

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def exposition() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _is_known(host: str, names: Sequence[str]) -> bool:
    """A web page can reach loopback through a name of its own, but not without using that name."""
    try:
        return ip_address(host) is not None
    except ValueError:
        return host in names


def _loaded(latest: Latest) -> Served:
    if served := latest.served:
        return served
    raise HTTPException(503, "there is no snapshot yet")


def _ready(latest: Latest) -> Served:
    if (served := _loaded(latest)).snapshot.ready:
        return served
    raise HTTPException(503, f"the model is not ready: {served.snapshot.reason}")


def _answer(served: Served, question: schemas.Question, where: str = "") -> dict[str, Any]:
    try:
        answer: dict[str, Any] = served.snapshot.answer(question.asked_of(served.snapshot))
    except BadRecord as error:
        raise HTTPException(422, f"{where}{error}") from None
    return answer if question.id is None else {"id": question.id} | answer


def _explain(_: Request, error: Any) -> Response:
    """One line, and never the request's own content."""
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error.body, bytes):
        return _json({"error": "send JSON, with Content-Type: application/json"}, 422)
    first = error.errors()[0]
    path = () if first["type"] == "json_invalid" else first["loc"][1:]
    where = ".".join(map(str, path))[:200] or "the body"
    return _json({"error": f"{where}: {first['msg']}"}, 422)


def _json(data: Any, status: int = 200, headers: Any = None) -> Response:
    """In ASCII, since a token may be half of a surrogate pair."""
    return Response(json.dumps(data), status, headers, "application/json")

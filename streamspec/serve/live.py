"""The report as a page that follows the snapshots."""

import asyncio
from functools import cache
from hashlib import sha256

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from streamspec.report import page
from streamspec.report.content import content
from streamspec.report.examples import Examples
from streamspec.serve.latest import Latest, Served


class Report:
    """The page's content, made once a snapshot and only if someone looks."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()  # readers wait here, and not in the threads that predict
        self._served: Served | None = None
        self._body = self._tag = ""

    async def of(self, served: Served) -> tuple[str, str]:
        """The JSON, and its ETag."""
        async with self._lock:
            if served is not self._served:
                body = await asyncio.to_thread(content, served.snapshot, Examples())
                self._served, self._body = served, body
                self._tag = f'"{sha256(body.encode()).hexdigest()[:32]}"'
            return self._body, self._tag


def add_live_page(app: FastAPI, latest: Latest) -> None:
    report, shell = Report(), cache(page.live)

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return HTMLResponse(shell())

    @app.get("/report.json", include_in_schema=False)
    async def report_content(request: Request) -> Response:
        if not (served := latest.served):
            return Response(status_code=204)
        body, tag = await report.of(served)
        headers = {"ETag": tag, "Cache-Control": "no-cache"}
        if tag in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, 200, headers, "application/json")

"""The endpoints of `serve`."""

import asyncio
import time
from collections.abc import Sequence
from typing import Annotated, Any

import fastapi
import prometheus_client as prometheus
from fastapi import FastAPI, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import Response

from rootshift import defaults
from rootshift.aliases import Side
from rootshift.data.files import HeldFile
from rootshift.data.items import Item
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.file_items import single_item
from rootshift.defaults import UpAxis
from rootshift.engine.batch_runner import batch_size
from rootshift.engine.engine import Engine
from rootshift.engine.request_queue import RequestQueue
from rootshift.retrieval.index import Search
from rootshift.serving.server import json_response, new_app, picture_response
from rootshift.serving.service import Query, Reply, Service

_MOST_MATCHES = 1000
_PICTURE_SIDE = 320
_FILE = {"type": "string", "format": "binary"}
_UPLOAD = {
    "requestBody": {
        "description": "One image or shape, as the body or as a form's only file.",
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
        },
    }
}
Name = Annotated[str, fastapi.Query(description="The file's name. A shape needs its suffix.")]
Like = Annotated[Side, fastapi.Query(description="Which collection the item is like.")]
Matches = Annotated[int, fastapi.Query(ge=1, le=_MOST_MATCHES)]


class _Metrics:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "rootshift", "registry": self.registry}
        self.seconds = prometheus.Histogram(
            "request_seconds", "Time to answer an item.", ["endpoint", "outcome"], **own
        )
        self.batches = prometheus.Summary("batch_items", "Items that were encoded together.", **own)
        prometheus.ProcessCollector(registry=self.registry)


def serve_app(service: Service, engine: Engine) -> tuple[FastAPI, RequestQueue[Query, Reply]]:
    """The caller must work on the queue."""
    app, metrics, extractor = new_app("search.html"), _Metrics(), service.current().model.extractor
    assert extractor

    def answer(queries: Sequence[Query]) -> list[Reply | Exception]:
        metrics.batches.observe(len(queries))
        return service.answer(queries)

    queue = RequestQueue(answer, batch_size(extractor, engine.runtime), engine.runtime)

    async def reply(endpoint: str, query: Query) -> Response:
        if not (await run_in_threadpool(_offers, service))[endpoint]:
            lack = {"predict": "a model with classes", "search": "an index"}[endpoint]
            raise HTTPException(404, f"{endpoint} needs {lack}, and this server has none")
        start, outcome = time.perf_counter(), "refused"
        try:
            response, outcome = _summary(await asyncio.wrap_future(queue.submit(query))), "ok"
        finally:
            metrics.seconds.labels(endpoint, outcome).observe(time.perf_counter() - start)
        return json_response(response)

    @app.post("/predict", openapi_extra=_UPLOAD)
    async def predict(
        request: Request, name: Name = "upload", side: Like = "target", up: UpAxis | None = None
    ) -> Response:
        """Classify an item. The reply is the JSON of `rootshift predict`."""
        return await reply("predict", Query(await _uploaded(request, name, up), side, None))

    @app.post("/search", openapi_extra=_UPLOAD)
    async def search(
        request: Request,
        k: Matches = defaults.MATCHES,
        name: Name = "upload",
        side: Like = "target",
        up: UpAxis | None = None,
    ) -> Response:
        """Find the nearest gallery items: the JSON of `rootshift search`, with an `id` for each."""
        return await reply("search", Query(await _uploaded(request, name, up), side, k))

    @app.get("/gallery/{id}/matches")
    async def search_by_item(id: str, k: Matches = defaults.MATCHES) -> Response:
        """Search with a gallery item."""
        item = await run_in_threadpool(_gallery_item, service, id)
        return await reply("search", Query(item, "source", k))

    @app.get("/gallery/{id}/picture")
    def picture(id: str) -> Response:
        """A small JPEG of a gallery item."""
        preprocessing = service.current().model.preprocessing
        return picture_response(_gallery_item(service, id), preprocessing, _PICTURE_SIDE)

    @app.get("/healthz")
    def health() -> dict[str, Any]:
        """Whether the server is up, and which of `predict` and `search` it offers."""
        return {"status": "ok", **_offers(service)}

    @app.get("/metrics")
    def read_metrics() -> Response:
        """Counts, times and memory, in Prometheus's text format."""
        text = prometheus.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    return app, queue


def _offers(service: Service) -> dict[str, bool]:
    served = service.current()
    return {"predict": bool(served.model.classes), "search": served.index is not None}


async def _uploaded(request: Request, name: str, up: UpAxis | None) -> Item:
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_files=1) as form:
            file = next((part for part in form.values() if isinstance(part, UploadFile)), None)
            name, content = (file.filename or name, await file.read()) if file else (name, b"")
    else:
        content = await request.body()
    if not content:
        raise HTTPException(400, "send an image or a shape, as the body or as a form file")
    return single_item(name, HeldFile(content), OpenOptions(up=up))


def _gallery_item(service: Service, id: str) -> Item:
    served, (version, _, key) = service.current(), id.partition("-")
    if served.index and version == served.version and (item := served.index.item_at(key)):
        return item
    raise HTTPException(404, "there is no such gallery item; the index may have changed")


def _summary(reply: Reply) -> dict[str, Any]:
    summary = reply.result.summary()
    if isinstance(reply.result, Search):
        matches = zip(
            reply.result.results[0].matches, summary["results"][0]["matches"], strict=True
        )
        for match, described in matches:
            described["id"] = f"{reply.version}-{match.key}"
    return summary

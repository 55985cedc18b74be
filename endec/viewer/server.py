"""The viewer's web application. It serves its page and in-memory results, and never a file by its path."""

import asyncio
import json
import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from endec.viewer.page import render_page
from endec.viewer.same_origin import SameOriginMiddleware
from endec.viewer.upload_batch import OpenBatches, check_upload_limits, parse_upload_name
from endec.viewer.worker import InferenceWorker

_INTEGER_PATTERN = re.compile(r"[0-9]{1,18}")


def _create_json_response(content: Any) -> Response:
    """Serialize `content` as ASCII JSON. Starlette's UTF-8 `JSONResponse` fails on surrogates in file names."""
    return Response(json.dumps(content), media_type="application/json")


def _parse_integer_parameter(request: Request, name: str) -> int:
    """Return the query parameter `name`, by default 0, or raise status 400 if it is not a non-negative integer."""
    text = request.query_params.get(name, "0")
    if not _INTEGER_PATTERN.fullmatch(text):
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"{name} must be a non-negative integer.")
    return int(text)


def _handle_lookup_error(request: Request, error: Exception) -> Response:
    """Respond with status 404 to a request for an unknown input, slice, download or upload batch."""
    return PlainTextResponse("The viewer has no such item. Reload the page.", HTTPStatus.NOT_FOUND)


class _Endpoints:
    """The request handlers, with the upload batches that are still open."""

    def __init__(self, worker: InferenceWorker, upload_directory: Path, upload_limit_mb: int) -> None:
        self._worker = worker
        self._session = worker.session
        self._upload_directory = upload_directory
        self._upload_limit_mb = upload_limit_mb
        self._open_batches = OpenBatches(upload_directory, upload_limit_mb)

    async def get_page(self, request: Request) -> Response:
        """Respond with the HTML page."""
        return HTMLResponse(render_page(self._session.classifier, upload_limit_mb=self._upload_limit_mb))

    async def get_state(self, request: Request) -> Response:
        """Respond with the inputs from the query parameter `start_id` on, and with the progress."""
        return _create_json_response(self._worker.get_state(_parse_integer_parameter(request, "start_id")))

    async def get_details(self, request: Request) -> Response:
        """Respond with the details of one input."""
        input_id = request.path_params["input_id"]
        details = self._session.get_details(input_id).copy()
        path = self._session.get_input_path(input_id)
        if not Path(path).is_relative_to(self._upload_directory):
            details["path"] = path
        return _create_json_response(details)

    async def remove_input(self, request: Request) -> Response:
        """Remove one input from the session. Its source file is not modified."""
        await asyncio.wrap_future(self._worker.submit(self._session.remove_input, request.path_params["input_id"]))
        return Response()

    async def get_overlay(self, request: Request) -> Response:
        """Respond with the data URL of one slice's contour or heatmap."""
        input_id = request.path_params["input_id"]
        slice_index = request.path_params["slice_index"]
        future = self._worker.submit(self._session.get_overlay_url, input_id, slice_index)
        return _create_json_response(await asyncio.wrap_future(future))

    async def get_download(self, request: Request) -> Response:
        """Respond with a table, the mask archive or the report, once all queued inputs are predicted."""
        future = self._worker.enqueue_download(request.path_params["file_name"])
        return Response(await asyncio.wrap_future(future), media_type="application/octet-stream")

    async def create_batch(self, request: Request) -> Response:
        """Open an upload batch whose declared size is the query parameter `bytes`, and respond with its ID."""
        check_upload_limits(_parse_integer_parameter(request, "bytes"), file_count=0, limit_mb=self._upload_limit_mb)
        return _create_json_response(self._open_batches.create_batch())

    async def upload_file(self, request: Request) -> Response:
        """Store the request body under the query parameter `name`. A failed transfer cancels the batch."""
        batch = self._open_batches.get_batch(request.path_params["batch_id"])
        name = request.query_params.get("name", "")
        relative_path = parse_upload_name(name)
        try:
            await batch.write_file(relative_path, request.stream())
        except HTTPException:
            await self.cancel_batch(request)
            raise
        except (ClientDisconnect, OSError) as error:
            await self.cancel_batch(request)
            reason = error.strerror if isinstance(error, OSError) else "the connection was closed"
            raise HTTPException(HTTPStatus.BAD_REQUEST, f"Cannot upload {name}: {reason}.") from error
        return Response()

    async def submit_batch(self, request: Request) -> Response:
        """Close an upload batch and queue it for prediction, after which its files are deleted."""
        batch = self._open_batches.close_batch(request.path_params["batch_id"])
        self._worker.enqueue_paths(batch.list_input_paths(), str(batch.files_directory), on_finished=batch.delete_files)
        return Response()

    async def cancel_batch(self, request: Request) -> Response:
        """Delete an upload batch, if it is still open."""
        self._open_batches.cancel_batch(request.path_params["batch_id"])
        return Response()


def create_app(worker: InferenceWorker, upload_directory: Path, upload_limit_mb: int) -> Starlette:
    """Create the application. It stores uploads in the private `upload_directory` until `worker` has read them."""
    endpoints = _Endpoints(worker, upload_directory, upload_limit_mb)
    return Starlette(
        routes=[
            Route("/", endpoints.get_page),
            Route("/state", endpoints.get_state),
            Route("/inputs/{input_id:int}", endpoints.get_details),
            Route("/inputs/{input_id:int}", endpoints.remove_input, methods=["DELETE"]),
            Route("/inputs/{input_id:int}/overlays/{slice_index:int}", endpoints.get_overlay),
            Route("/files/{file_name}", endpoints.get_download),
            Route("/uploads", endpoints.create_batch, methods=["POST"]),
            Route("/uploads/{batch_id}", endpoints.upload_file, methods=["PUT"]),
            Route("/uploads/{batch_id}", endpoints.submit_batch, methods=["POST"]),
            Route("/uploads/{batch_id}", endpoints.cancel_batch, methods=["DELETE"]),
        ],
        middleware=[Middleware(SameOriginMiddleware)],
        exception_handlers={LookupError: _handle_lookup_error},
    )

"""The WSGI application. The API has no sessions, forms or languages, so it skips their middleware."""

import os
import time
from collections.abc import Iterable
from typing import Any

from django.core.handlers.exception import convert_exception_to_response
from django.core.handlers.wsgi import WSGIHandler
from django.core.wsgi import get_wsgi_application
from django.utils import translation

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.settings")


class _WithoutMiddleware(WSGIHandler):
    def load_middleware(self, is_async: bool = False) -> None:
        self._view_middleware: list[Any] = []
        self._template_response_middleware: list[Any] = []
        self._exception_middleware: list[Any] = []
        from console.api.metrics import count  # only now are the tables loaded

        answer: Any = convert_exception_to_response(self._answer)

        def counted(request: Any) -> Any:
            began = time.perf_counter()
            response = answer(request)
            count(request, response, time.perf_counter() - began)
            return response

        self._middleware_chain = counted

    def _answer(self, request: Any) -> Any:
        response = self._get_response(request)  # type: ignore[attr-defined]
        if response.status_code == 405:
            from console.api.base import problem

            allowed, response = (
                response["Allow"],
                problem(405, f"This call takes {response['Allow']}."),
            )
            response["Allow"] = allowed
        return response


_pages = get_wsgi_application()
_api = _WithoutMiddleware()


def application(environ: Any, start_response: Any) -> Iterable[bytes]:
    path, query = environ.get("PATH_INFO", ""), environ.get("QUERY_STRING", "")
    if "\0" in path or "%00" in query:  # PostgreSQL can't even look for it
        start_response("400 Bad Request", [("Content-Type", "text/plain")])
        return [b"An address can't hold a NUL character.\n"]
    if path.startswith(("/api/", "/health", "/metrics")):
        return _api(environ, start_response)
    try:
        return _pages(environ, start_response)
    finally:
        translation.deactivate()  # the same connection may call the API next

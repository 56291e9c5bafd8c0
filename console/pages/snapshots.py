from django.core.paginator import Paginator
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render

from console import exports
from console.pages.base import PAGE_SIZE, Request, page
from harness.audit import snapshots


@page
def snapshot(request: Request, snapshot_id: int) -> HttpResponse:
    found = snapshots.find(request.principal, snapshot_id)
    part = Paginator(range(found.count), PAGE_SIZE).get_page(request.GET.get("page"))
    contexts = snapshots.contexts(found, max(0, part.start_index() - 1), part.end_index())
    return render(
        request,
        "agents/snapshot.html",
        {"snapshot": found, "part": part, "contexts": list(contexts)},
    )


@page
def download(request: Request, snapshot_id: int) -> StreamingHttpResponse:
    return exports.snapshot(snapshots.find(request.principal, snapshot_id))

"""An OTLP/HTTP receiver, on a stub."""

from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.stub import Answer


class Collector:
    def __init__(self, stub):
        self.status, self._taken = 200, []
        stub.on("/v1/traces", self._take)

    def _take(self, request):
        if self.status == 200:
            self._taken.append(request.body)
        return Answer(b"", self.status)

    def requests(self):
        return [ExportTraceServiceRequest.FromString(body) for body in self._taken]

    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                about={x.key: x.value.ListFields()[0][1] for x in span.attributes},
            )
            for request in self.requests()
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

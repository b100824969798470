"""A server on loopback that takes real OTLP requests, over HTTP or gRPC, and keeps them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

_HTTP_PATHS = {"/v1/traces": "traces", "/v1/metrics": "metrics"}
_GRPC_SERVICES = {"trace.v1.TraceService": "traces", "metrics.v1.MetricsService": "metrics"}


@dataclass
class Span:
    name: str
    service: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict
    events: list = ()
    is_error: bool = False


def plain(attributes):
    def value_of(value):
        found = getattr(value, value.WhichOneof("value"))
        return [value_of(item) for item in found.values] if value.HasField("array_value") else found

    return {pair.key: value_of(pair.value) for pair in attributes}


class Collector:
    def __init__(self, protocol="http/protobuf"):
        self.protocol = protocol
        self.bodies = {"traces": [], "metrics": []}
        self.headers = {}
        self.answering = threading.Event()
        """Clear it, and requests are accepted but never answered."""
        self.answering.set()

    def __enter__(self):
        self.port = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._stop()

    @property
    def environment(self):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }

    @property
    def spans(self):
        return [
            Span(
                span.name,
                plain(resource.resource.attributes)["service.name"],
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                plain(span.attributes),
                [plain(event.attributes) for event in span.events],
                span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for body in list(self.bodies["traces"])
            for resource in traces.ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    @property
    def metrics(self):
        """The latest of each, by name."""
        return {
            metric.name: metric
            for body in list(self.bodies["metrics"])
            for resource in metrics.ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }

    def _take(self, signal, body, headers):
        self.answering.wait()
        self.headers = {name.lower(): value for name, value in headers}
        self.bodies[signal].append(body)
        return b""

    def _serve_http(self):
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                take(_HTTP_PATHS[self.path], self.rfile.read(int(self.headers["Content-Length"])), self.headers.items())
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.handle_error = lambda *_: None  # a client that gave up waiting
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port

    def _serve_grpc(self):
        import grpc

        def service(name, signal):
            export = grpc.unary_unary_rpc_method_handler(
                lambda body, context: self._take(signal, body, context.invocation_metadata())
            )
            return grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{name}", {"Export": export})

        server = grpc.server(ThreadPoolExecutor(4), [service(*pair) for pair in _GRPC_SERVICES.items()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stop = lambda: server.stop(0).wait()
        return port

"""The default queries: one set for each common convention that a server's metric names follow."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from langgraph_ctx.incident.sources.names import SIGNAL_LABELS, kind_of, services_in_names

_MOST_RAW = 1_000
_STATUS_LABELS = ("code", "status", "status_code", "response_code", "http_status_code", "http_response_status_code")
_FAILED = (
    *(f'{label}=~"5..|(?i:(status_code_)?error)"' for label in _STATUS_LABELS),
    'grpc_code=~"Unknown|DeadlineExceeded|Internal|Unavailable|DataLoss|ResourceExhausted"',
    'grpc_response_status=~"2|4|8|13|14|15"',
    'rpc_grpc_status_code=~"2|4|8|13|14|15"',
)
# Each convention's counter of requests and its histogram of their durations.
_REQUESTS = {
    "http": ("http_requests_total", "http_request_duration_seconds"),
    "otel": ("http_server_request_duration_seconds_count", "http_server_request_duration_seconds"),
    "otel_ms": ("http_server_duration_milliseconds_count", "http_server_duration_milliseconds"),
    "rpc": ("rpc_server_duration_milliseconds_count", "rpc_server_duration_milliseconds"),
    "spans": ("traces_span_metrics_calls_total", "traces_span_metrics_duration_milliseconds"),
    "tempo": ("traces_spanmetrics_calls_total", "traces_spanmetrics_latency"),
    "istio": ("istio_requests_total", "istio_request_duration_milliseconds"),
    "micrometer": ("http_server_requests_seconds_count", "http_server_requests_seconds"),
    "grpc": ("grpc_server_handled_total", "grpc_server_handling_seconds"),
    "request": ("request_duration_seconds_count", "request_duration_seconds"),
}
_CONTAINERS = '{container!="POD"}'
_RESOURCES = {
    "up": ("up", "min by ({by}) ({metric})"),
    "process_cpu_seconds_total": ("cpu", "max by ({by}) (rate({metric}[$window]))"),
    "process_cpu_usage": ("cpu_share", "max by ({by}) ({metric})"),
    "process_resident_memory_bytes": ("memory", "max by ({by}) ({metric})"),
    "jvm_memory_used_bytes": ("jvm_memory", "sum by ({by}) ({metric})"),
    "process_open_fds": ("open_fds", "max by ({by}) ({metric})"),
    "container_cpu_usage_seconds_total": ("container_cpu", "max by ({by}) (rate({metric}{only}[$window]))"),
    "container_memory_working_set_bytes": ("container_memory", "max by ({by}) ({metric}{only})"),
    "container_fs_writes_bytes_total": ("disk_writes", "max by ({by}) (rate({metric}{only}[$window]))"),
    "kube_pod_container_status_restarts_total": ("restarts", "sum by ({by}) ({metric})"),
}
_MACHINERY = re.compile(
    r"(?:prometheus|promhttp|alertmanager|go|python|process|scrape|net_conntrack|node|kube|container|jvm)_|ALERTS"
    r"|.*_(?:bucket|created|info|sum)$"
)


class Query(NamedTuple):
    name: str
    text: str
    kind: str = ""
    service: str = ""
    """Whose series these are, if their labels do not say."""


def escaped(service: str, regex: bool) -> str:
    """A name as the inside of a quoted PromQL string."""
    literal = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", service) if regex else service
    return json.dumps(literal, ensure_ascii=False)[1:-1]


def for_service(text: str, service: str) -> str:
    """Fills in $service, escaped for the matcher that it stands in."""

    def fill(found: re.Match[str]) -> str:
        operator, inside = found[1] or "", found[2] if found[2] is not None else found[3].replace('"', '\\"')
        return f'{operator}"{inside.replace("$service", escaped(service, "~" in operator))}"'

    return re.sub(r"""([=!]~\s*)?(?:"((?:[^"\\]|\\.)*)"|'([^'\\]*)')""", fill, text)


def default_queries(names: Collection[str] | None, labels: Sequence[str], one_job: bool = False) -> list[Query]:
    """Queries for the metrics that a server has. With no list of them, those of the plainest convention.

    Where `one_job` reports them all, the services may be in the metrics' names.
    """
    if names is None:
        names = {"http_requests_total", "http_request_duration_seconds_bucket", *_RESOURCES}
    by = ", ".join(labels)
    queries = list(_request_queries(names, by))
    used = tuple(name for pair in _REQUESTS.values() for name in pair)
    unknown = [name for name in names if not (name in _RESOURCES or name.startswith(used) or _MACHINERY.match(name))]
    # Beside a known convention, other metrics are read only if their names say that they matter.
    telling = sorted(name for name in unknown if kind_of(name) != "other")
    raw = telling[:20] if queries else [*telling, *sorted(set(unknown) - set(telling))][:_MOST_RAW]
    named = services_in_names(raw) if one_job and not queries else {}
    if sum(count > 1 for count in Counter(service for service, _ in named.values()).values()) < 3:
        named = {}
    for metric, (name, text) in _RESOURCES.items():
        if metric in names:
            queries.append(Query(name, text.format(by=by, metric=metric, only=_CONTAINERS)))
    for name in filter(re.compile(r"[a-zA-Z_:][\w:]*", re.A).fullmatch, raw):
        service, signal = named.get(name, ("", name))
        if name.endswith("_count") and f"{(base := name.removesuffix('_count'))}_sum" in names:
            signal, text = signal.removesuffix("_count"), _mean(base, by)
        elif name.endswith("_total"):
            signal, text = f"{signal.removesuffix('_total')}_rate", f"sum by ({by}) (rate({name}[$window]))"
        else:
            text = f"max by ({by}, {', '.join(SIGNAL_LABELS)}) ({name})"
        queries.append(Query(signal, text, service=service))
    return queries


def _request_queries(names: Collection[str], by: str) -> Iterator[Query]:
    for convention, (counter, histogram) in _REQUESTS.items():
        prefix = "" if convention == "http" else f"{convention}_"
        counter = counter if counter in names else f"{histogram}_count"
        if counter in names:
            total = f"sum by ({by}) (rate({counter}[$window]))"
            failed = " or ".join(f"rate({counter}{{{matcher}}}[$window])" for matcher in _FAILED)
            # A service that has never failed has no series of failures, and its rate is zero.
            yield Query(f"{prefix}error_rate", f"(sum by ({by}) ({failed}) or 0 * {total}) / {total}", "errors")
            yield Query(f"{prefix}request_rate", total, "traffic")
        if f"{histogram}_bucket" in names:
            buckets = f"sum by (le, {by}) (rate({histogram}_bucket[$window]))"
            yield Query(f"{prefix}latency_p95", f"histogram_quantile(0.95, {buckets})", "latency")
        if f"{histogram}_sum" in names:
            yield Query(f"{prefix}latency_mean", _mean(histogram, by), "latency")


def _mean(histogram: str, by: str) -> str:
    return f"sum by ({by}) (rate({histogram}_sum[$window])) / sum by ({by}) (rate({histogram}_count[$window]))"

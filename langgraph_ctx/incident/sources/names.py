"""The names of services, as different sources spell them, and what a metric's name says about it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

SERVICE_LABELS = (
    "destination_canonical_service",
    "destination_workload",
    "service",
    "service_name",
    "app",
    "application",
    "app_kubernetes_io_name",
    "deployment",
    "workload",
    "container_label_com_docker_compose_service",
    "pod",
    "container",
    "job",
)
# Kubernetes puts its own exporters' names on what they report about others.
_NO_SERVICE = re.compile(r"unknown$|.*(?:kubelet|kube-state-metrics|cadvisor)$")
# Kubernetes leaves vowels out of its random suffixes.
_POD_SUFFIX = re.compile(r"(?:-[b-df-hj-np-tv-z2-9]{6,10})?-[b-df-hj-np-tv-z2-9]{5}$|-\d{1,3}$")
_KINDS = {
    "restarts": r"restart|\boom|crash",
    "errors": r"\berr|fail|\b5xx|\b50\d\b|exception|timeouts|\bdrop|\bloss\b|retrans",
    "latency": r"latenc|duration|\blat\b|(?:response|request|resp) time|\bm?rt\b|\brtt\b|delay|elapsed",
    "cpu": r"cpu|throttl",
    "memory": r"\bmem|\brss\b|heap|working set|\bram\b",
    "disk": r"disk|\bfs\b|filesystem|\bio\b|iops|blkio",
    "saturation": r"saturat|queue|\bpool|socket|connections|thread|goroutine|\bfds\b|in ?flight|\blag\b|backlog",
    "up": r"^up$|availab|\bready\b|health|success (?:rate|ratio)",
    "traffic": r"traffic|request|\b[rqt]ps\b|\bload\b|workload|throughput|\bcalls\b|receive|transmit",
}
KINDS = (*_KINDS, "other")


def without_replica(pod: str) -> str:
    return _POD_SUFFIX.sub("", pod) or pod


def service_in(labels: Mapping[str, str], wanted: Sequence[str] = SERVICE_LABELS) -> str:
    for label in wanted:
        if (value := labels.get(label)) and not _NO_SERVICE.match(value):
            if label == "pod":
                return without_replica(value)
            # OpenTelemetry and the Prometheus operator write a job as namespace/name.
            return value.rpartition("/")[2] if label == "job" else value
    return ""


@lru_cache(maxsize=4_096)
def key_of(service: str) -> str:
    """The same for cart, Cart, cart-service and cartservice."""
    plain = re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", service).casefold())
    return re.sub(r"(?<=..)(?:service|svc)$", "", plain) or service


def is_wanted(found: str, wanted: str | None) -> bool:
    return wanted is None or key_of(found) == key_of(wanted)


def kind_of(metric: str, service: str = "") -> str:
    name = metric.partition("{")[0]
    name = name.removeprefix(f"{service}_") if service else name
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
    if words.endswith(" count") and re.search(_KINDS["latency"], words):
        return "traffic"
    # cAdvisor's name for page faults, which fail nothing.
    if "memory failures" in words:
        return "other"
    for kind, pattern in _KINDS.items():
        if re.search(pattern, words):
            # What is left of a resource falls as its use rises.
            spare = kind in ("cpu", "memory", "disk", "saturation") and re.search(r"free|avail|idle", words)
            return "other" if spare else kind
    return "latency" if re.search(r"\bp\d\d\b|\bms\b", words) else "other"

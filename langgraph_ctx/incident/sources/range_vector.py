"""From the rows of a Prometheus answer to series that each have a service, a name and a kind."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from langgraph_ctx.incident.evidence import Missing, Series
from langgraph_ctx.incident.sources.names import SERVICE_LABELS, SIGNAL_LABELS, kind_of, service_in, services_in_names
from langgraph_ctx.incident.sources.promql import Query

Labels = Mapping[str, str]

_REPLICA_LABELS = {"__name__", "instance", "namespace", *SERVICE_LABELS}
# Replicas come and go. Their traffic adds up, and otherwise the worst of them counts.
_MERGE: dict[str, Callable[[float, float], float]] = {"traffic": operator.add, "up": min}


def series_of(rows: Sequence[Any], query: Query, service: str, wanted: Sequence[str]) -> list[Series | Missing]:
    """`service` is the one that was asked for, if any, and `wanted` the labels that may name one."""
    rows_labels = [row["metric"] for row in rows]
    merged: dict[tuple[str, str, str], dict[float, float]] = {}
    for row, (owner, name, kind) in zip(rows, _identities(rows_labels, query, service, wanted), strict=True):
        if owner:
            points, merge = merged.setdefault((owner, name, kind), {}), _MERGE.get(kind, max)
            for when, value in ((float(when), float(value)) for when, value in row["values"]):
                if math.isfinite(value):
                    points[when] = merge(points[when], value) if when in points else value
    found: list[Series | Missing] = [
        Series(owner, name, sorted(points), [points[when] for when in sorted(points)], kind)
        for (owner, name, kind), points in merged.items()
        if points
    ]
    owners = {owner for owner, _, _ in merged}
    if not service and len(wanted) > 1 and len(owners) == 1 and owners == {one.get("job") for one in rows_labels}:
        others = sorted({key for one in rows_labels for key in one} - {*_REPLICA_LABELS, *SIGNAL_LABELS})
        if varied := [key for key in others if len({one.get(key) for one in rows_labels}) > 2]:
            advice = f"If {' or '.join(varied[:4])} names the service, give it as service_label, or else give job."
            found.append(
                Missing("metrics", f"{query.name}: every series was taken for the job {min(owners)}. {advice}")
            )
    return found


def _identities(
    rows: Sequence[Labels], query: Query, service: str, wanted: Sequence[str]
) -> Iterator[tuple[str, str, str]]:
    metrics = {labels.get("__name__", "") for labels in rows}
    one_owner = len({service_in(labels, wanted) for labels in rows}) == 1
    named = services_in_names(metrics) if one_owner and not service else {}
    several = len({named[one][1] if one in named else one for one in metrics}) > 1
    for labels in rows:
        metric = labels.get("__name__", "")
        in_name, signal = named.get(metric, (query.service, metric))
        rest = {key: value for key, value in sorted(labels.items()) if key not in {*_REPLICA_LABELS, *wanted}}
        # Different metrics are never replicas of each other.
        own = next((rest.pop(key) for key in SIGNAL_LABELS if key in rest), signal if several else "")
        # A job may be no more than what scraped or replayed the series.
        owner = service or service_in(labels, [label for label in wanted if label != "job" or not in_name]) or in_name
        if not owner and len(rest) == 1 and len(wanted) > 1:
            owner = rest.popitem()[1]
        details = ",".join(f"{key}={value}" for key, value in rest.items())
        kinds = (
            query.kind,
            *map(kind_of, (own, query.name, signal)),
            _kind_of_text(query.text),
            kind_of(" ".join(rest.values())),
        )
        kind = next((kind for kind in kinds if kind not in ("", "other")), "other")
        yield owner, (own or query.name) + (f"{{{details}}}" if details else ""), kind


def _kind_of_text(text: str) -> str:
    return "errors" if re.search(r'"5(?:\.\.|xx|\\)', text) else kind_of(re.sub(r"\{.*?\}|\bby \(.*?\)", "", text))

"""Metrics from Prometheus's HTTP API."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import httpx

from langgraph_ctx.errors import ContextError, log
from langgraph_ctx.incident.evidence import Missing, Period, Series
from langgraph_ctx.incident.sources.endpoint import Endpoint, RequestRejected
from langgraph_ctx.incident.sources.names import SERVICE_LABELS, is_wanted, without_replica
from langgraph_ctx.incident.sources.promql import Query, default_queries, for_service
from langgraph_ctx.incident.sources.protocols import SourceError
from langgraph_ctx.incident.sources.range_vector import series_of

_POINTS = 240
_MOST_POINTS = 10_000
_MOST_SERIES = 2_000
_MOST_SERVICES = 200
_TIMEOUTS_PER_READ = 12
_USUAL_SCRAPE = 30.0
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


class Prometheus:
    """Prometheus, or any server with its API.

    `queries` maps a signal's name to PromQL that either keeps a label naming the service, or has `$service` in a
    quoted label value. `$window` is a range that suits the scrape interval. Without them, queries are chosen by the
    names of the server's metrics.
    """

    def __init__(
        self,
        url: str,
        queries: Mapping[str, str] | None = None,
        *,
        service_label: str | None = None,
        token_env: str = "PROMETHEUS_TOKEN",
        timeout: float = 10.0,
        step: float | None = None,
    ) -> None:
        self._endpoint = Endpoint("Prometheus", re.sub(r"/api/v1/?$", "", str(url)), token_env, timeout)
        if service_label and not re.fullmatch(r"[a-zA-Z_]\w*", service_label, re.A):
            raise ContextError(f"{service_label!r} is no Prometheus label. Give one such as service, app or job.")
        if step is not None and not step > 0:
            raise ContextError("The step of Prometheus must be a positive number of seconds.")
        self._labels = (service_label,) if service_label else SERVICE_LABELS
        self._step = step
        self._queries = [_configured(name, text) for name, text in (queries or {}).items()]

    def series(self, period: Period, service: str | None = None) -> list[Series | Missing]:
        with self._endpoint.connect() as client:
            reading = _Requests(self._endpoint, client, self._labels)
            names, queries = None, self._queries
            if not queries:
                names, jobs = reading.values_of("__name__", period), reading.values_of("job", period) or set()
                queries = default_queries(names, self._labels, one_job=len(jobs - {"prometheus"}) < 2)
            scrape = reading.scrape_interval(period, names, queries)
            found = list(reading.run(queries, period, service, self._step, scrape))
            start = min((one.times[0] for one in found if isinstance(one, Series)), default=period.start)
            # A young server or a short recording would get only a few of the points.
            if not self._step and period.end - start < (period.end - period.start) / 2:
                start -= (period.end - period.start) / _POINTS
                found = list(reading.run(queries, Period(start, period.end), service, None, scrape))
        return found


def _configured(name: str, text: object) -> Query:
    if not isinstance(text, str) or not text.strip():
        raise ContextError(f"The Prometheus query {name!r} must be PromQL text.")
    text = re.sub(r"\$\{(service|window)\}", r"$\1", text)
    if "$service" in for_service(text, ""):
        raise ContextError(f'In the Prometheus query {name!r}, put $service inside quotes: {{job="$service"}}.')
    return Query(str(name), text)


class _Requests:
    """The requests of one read, which share a connection and a deadline."""

    def __init__(self, endpoint: Endpoint, client: httpx.Client, labels: tuple[str, ...]) -> None:
        self._endpoint, self._client, self._labels = endpoint, client, labels
        self._deadline = time.monotonic() + _TIMEOUTS_PER_READ * endpoint.timeout

    def values_of(self, label: str, period: Period) -> set[str] | None:
        try:
            values = self._get(f"label/{label}/values", start=period.start, end=period.end)
            if isinstance(values, list):
                return set(map(str, values))
        except RequestRejected:
            log.warning("Prometheus did not list the values of %s.", label, exc_info=True)
        return None

    def scrape_interval(self, period: Period, names: set[str] | None, queries: list[Query]) -> float | None:
        """A rate needs several scrapes in its range, and a longer range than that blurs the onset."""
        used = set(re.findall(r"[\w:]+", " ".join(query.text for query in queries)))
        metric = "up" if not names or "up" in names else min(names & used, default="up")
        for seconds in (20, 300):
            try:
                data = self._get(
                    "query", query=f"quantile(0.25, count_over_time({metric}[{seconds}s]))", time=period.end
                )
                if (count := float(data["result"][0]["value"][1])) >= 4:
                    return max(seconds / count, 1.0)
            except (RequestRejected, *_MALFORMED):
                log.warning("Prometheus gave no scrape interval over %d s.", seconds, exc_info=True)
        return None

    def run(
        self, queries: list[Query], period: Period, service: str | None, step: float | None, scrape: float | None
    ) -> Iterator[Series | Missing]:
        span = period.end - period.start
        step = math.ceil(max(step or max(span / _POINTS, scrape or 0), span / _MOST_POINTS, 1))
        window = math.ceil(max(step, 4 * (scrape or _USUAL_SCRAPE)))
        # The last point must fall on the period's end, where the incident is.
        bounds = {"start": period.end - span // step * step, "end": period.end, "step": step}
        for at, query in enumerate(queries):
            text = query.text.replace("$window", f"{window}s")
            try:
                if "$service" in text:
                    services = [service] if service else self._services(text, period)
                    found = [
                        one for name in services for one in self._range(query, for_service(text, name), bounds, name)
                    ]
                else:
                    found = self._range(query, text, bounds, "")
            except RequestRejected as error:
                log.warning("Prometheus did not answer the query %s.", query.name, exc_info=True)
                yield Missing("metrics", f"{query.name}: {error}")
                continue
            except SourceError as error:
                log.warning("Prometheus stopped answering.", exc_info=True)
                yield Missing("metrics", f"{error} {len(queries) - at} of {len(queries)} queries were not answered.")
                return
            if len(found) > _MOST_SERIES:
                yield Missing("metrics", f"{query.name}: only {_MOST_SERIES} of {len(found)} series were read.")
            if not found and not query.kind:
                advice = (
                    "For a past incident give its time (--at). If no usual label names the service, set service_label."
                )
                yield Missing("metrics", f"{query.name}: no series with a service's name in this period. {advice}")
            yield from (
                one for one in found[:_MOST_SERIES] if isinstance(one, Missing) or is_wanted(one.service, service)
            )

    def _services(self, text: str, period: Period) -> list[str]:
        """The values of the label that $service is matched with, less what the query puts around it."""
        for label, before, after in re.findall(r"""(\w+)\s*=~?\s*["']([^"']*?)\$service([^"']*)""", text):
            if values := self.values_of(label, period):
                values = {value.removeprefix(before).removesuffix(after.partition(".*")[0]) for value in values}
                values = set(map(without_replica, values)) if label == "pod" and after else values
                if len(values) > _MOST_SERVICES:
                    raise RequestRejected(
                        f"$service would stand for {len(values)} services. Use `sum by ({label})` instead."
                    )
                return sorted(values)
        raise RequestRejected("the server lists no values for the label that $service is matched with.")

    def _range(self, query: Query, text: str, bounds: Mapping[str, object], service: str) -> list[Series | Missing]:
        data = self._get("query_range", query=text, **bounds)
        try:
            return series_of(data["result"], query, service, self._labels)
        except _MALFORMED:
            raise RequestRejected("the answer is not a Prometheus range vector.") from None

    def _get(self, path: str, **params: object) -> Any:
        if time.monotonic() > self._deadline:
            raise SourceError(f"Prometheus took over {_TIMEOUTS_PER_READ * self._endpoint.timeout:g} s in all.")
        body = self._endpoint.get(self._client, f"/api/v1/{path}", {key: str(value) for key, value in params.items()})
        if not isinstance(body, dict) or "data" not in body:
            said = body.get("error", "") if isinstance(body, dict) else ""
            raise RequestRejected(f"Prometheus gave no data. {self._endpoint.quote(str(said))}".strip())
        return body["data"]

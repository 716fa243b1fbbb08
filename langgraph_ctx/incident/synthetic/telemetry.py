"""The metrics, logs and alerts of a scenario. Trouble spreads to callers, and everyday noise lies over everything."""

import json
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from langgraph_ctx.incident.evidence import Alert, LogLine, Series, stamp
from langgraph_ctx.incident.synthetic.scenario import HOUR, NOW, Fault, Scenario, is_store, pick

Array = NDArray[np.float64]

_NAMES = (
    {"errors": "error_rate", "latency": "latency_p95", "traffic": "request_rate", "cpu": "cpu", "memory": "memory"},
    {"errors": "http_5xx_ratio", "latency": "duration_ms", "traffic": "rps", "cpu": "cpu_cores", "memory": "rss_bytes"},
    {"errors": "failed", "latency": "responseTime", "traffic": "workload", "cpu": "cpuUsage", "memory": "mem"},
)
_OWN_ERRORS = {
    "bug": "request failed\nTraceback (most recent call last):\n"
    '  File "/app/handlers.py", line 88, in handle\n    total = order["currency"]\nKeyError: \'currency\'',
    "pool": "no free connection in the pool after 500 ms",
    "leak": "request aborted: worker did not answer in time",
}
_EVERYDAY = ("client closed the connection early", "invalid coupon code", "token has expired")


class Telemetry:
    def __init__(self, plan: Scenario, rng: Generator) -> None:
        self._plan, self._rng = plan, rng
        self._step = pick(rng, (10, 15, 30, 60))
        self._times = np.arange(NOW - HOUR, NOW + 1, self._step)
        self._signals: dict[str, dict[str, Array]] = {}
        # What each service adds to its callers' errors and latency, and the errors that each call brings.
        self._harm: dict[str, tuple[Array, Array]] = {}
        self._failures: dict[str, dict[str, Array]] = {}
        load = 1 + rng.uniform(-0.25, 0.25) * np.linspace(0, 1, len(self._times))
        if rng.random() < 0.2:
            load *= 1 + rng.uniform(0.3, 1.2) * self._after(NOW - rng.uniform(200, 2400))
        for service in reversed(plan.calls):
            self._simulate(service, load)

    def series(self) -> Iterator[Series]:
        names = pick(self._rng, _NAMES)
        for service in self._plan.calls:
            # Stores are often not instrumented.
            if is_store(service) and self._rng.random() < 0.25:
                continue
            for kind, values in self._signals[service].items():
                values = np.where(self._rng.random(len(values)) < 0.01, np.nan, values)
                yield Series(service, names[kind], self._times.tolist(), values.tolist())

    def alerts(self) -> Iterator[Alert]:
        if self._rng.random() < 0.3:
            yield Alert("CertificateExpiresSoon", "frontend", NOW - 9 * HOUR, "The certificate expires in 20 days.")
        hold = 120 // self._step
        for service, signals in self._signals.items():
            failing = signals["errors"] > 0.05
            if failing[-hold - 1 :].all():
                since = self._times[len(failing) - int(np.argmin(failing[::-1])) + hold]
                yield Alert("HighErrorRate", service, float(since), "Over 5% of requests fail.", {"severity": "page"})

    def lines(self) -> Iterator[LogLine]:
        for service in self._plan.calls:
            if not is_store(service):
                style = pick(self._rng, ("plain", "json", "logfmt"))
                for time, level, message in sorted(self._events(service)):
                    yield LogLine(service, time, _spelled(style, time, level, message))

    def _simulate(self, service: str, load: Array) -> None:
        rng, zero = self._rng, np.zeros(len(self._times))
        usual = rng.uniform(2, 15) + 25 * len(self._plan.calls[service])
        signals = {
            "traffic": rng.uniform(5, 80) * load * self._noise(0.06),
            "cpu": rng.uniform(0.05, 0.4) * load * self._noise(0.15) * (1 + self._bursts(0.5, 3, 300)),
            "memory": rng.uniform(1e8, 9e8) * self._noise(0.015) * (1 + rng.uniform(0, 0.12) * self._sawtooth()),
        }
        failures, delay = {"": zero}, usual * self._bursts(0.4, 3, 90)
        for callee in self._plan.calls[service]:
            errors, slowness = self._harm[callee]
            share = rng.uniform(0.25, 1)
            failures[callee] = share * np.clip(errors + np.clip(slowness / 4000 - 0.1, 0, 0.5), 0, 1)
            delay = delay + share * slowness
        fault = self._plan.fault
        if fault and fault.service == service:
            delay = delay + self._inject(fault, signals, failures, usual)
        errors = np.clip(sum(failures.values()) + self._bursts(0.2, 0.04, 60), 0, 1)
        self._harm[service], self._failures[service] = (errors, delay), failures
        requests = np.maximum(signals["traffic"] * self._step, 1).astype(int)
        signals["errors"] = rng.binomial(requests, np.clip(errors + pick(rng, (0, 0.001, 0.005)), 0, 1)) / requests
        signals["latency"] = (usual * load**0.4 + delay) * self._noise(rng.uniform(0.05, 0.25))
        if fault and (fault.service, fault.mode) == (service, "down"):
            signals = {kind: np.where(self._times < fault.onset, values, np.nan) for kind, values in signals.items()}
        self._signals[service] = signals

    def _inject(self, fault: Fault, signals: dict[str, Array], failures: dict[str, Array], usual: float) -> Array:
        """Gives the latency that the fault adds."""
        active = np.clip((self._times - fault.onset) / self._rng.uniform(5, 90), 0, 1)
        size = fault.severity * active
        if fault.mode == "leak":
            grown = np.clip((self._times - fault.onset) / (NOW - fault.onset), 0, 1)
            signals["memory"] *= 1 + (0.5 + 2 * fault.severity) * grown
            pressure: Array = np.clip((grown - 0.75) * 4, 0, 1)
            failures[""] = 0.1 * fault.severity * pressure**2
            return (1 + 5 * fault.severity) * usual * pressure
        if fault.mode in ("bug", "pool", "down"):
            failures[""] = active if fault.mode == "down" else 0.4 * size
        elif fault.mode == "timeout":
            # The errors name a dependency that is perfectly well.
            failures[pick(self._rng, self._plan.calls[fault.service])] += 0.4 * size
        elif fault.mode == "cpu":
            signals["cpu"] += active * (0.4 + fault.severity)
        slowdown = {"slow": 8 * usual, "pool": 4 * usual, "cpu": 150 + 5 * usual, "network": 900}
        return slowdown.get(fault.mode, 0) * size

    def _events(self, service: str) -> Iterator[tuple[float, str, str]]:
        rng, fault = self._rng, self._plan.fault
        mode = fault.mode if fault and fault.service == service else ""
        end = fault.onset if fault and mode == "down" else NOW
        times = rng.uniform(NOW - HOUR, end, 500)
        for time, at in zip(times.tolist(), np.searchsorted(self._times, times) - 1, strict=True):
            cause = next((name for name, share in self._failures[service].items() if rng.random() < share[at]), None)
            if cause is None:
                took = self._signals[service]["latency"][at] * rng.lognormal(-0.7, 0.4)
                yield time, "INFO", f"GET /v1/items/{rng.integers(9999)} status=200 took={took:.0f}ms"
            elif cause:
                # Not every team's errors say what they were calling.
                target = cause if len(service + cause) % 3 else f"10.0.3.{len(cause)}:8080"
                yield time, "ERROR", f"call to {target} failed: unavailable or timed out"
            else:
                yield time, "ERROR", _OWN_ERRORS.get(mode, "internal error")
        for message in _EVERYDAY:
            for time in rng.uniform(NOW - HOUR, end, pick(rng, (0, 1, 4, 25))).tolist():
                yield time, "ERROR" if "client" in message else "WARN", message
        if rng.random() < 0.15:
            start = rng.uniform(NOW - HOUR, end - 30)
            for time in rng.uniform(start, start + 30, rng.integers(3, 20)).tolist():
                yield time, "ERROR", "could not export spans: collector unavailable"
        for change in self._plan.changes:
            if change.service == service and change.time < end - 5:
                did = "configuration reloaded" if change.kind == "config" else "server started"
                yield change.time + 5, "INFO", f"{did} version={change.version}"

    def _after(self, time: float) -> Array:
        return (self._times >= time).astype(float)

    def _noise(self, spread: float) -> Array:
        """A factor near 1 that wanders, with heavy tails."""
        shocks = self._rng.standard_t(4, len(self._times) + 9)
        wander = np.convolve(shocks, 0.7 ** np.arange(10), "valid") / 2
        factor: Array = np.exp(spread * np.clip(wander, -6, 6))
        return factor

    def _bursts(self, expected: float, height: float, longest: float) -> Array:
        total = np.zeros(len(self._times))
        for start in self._rng.uniform(NOW - HOUR, NOW, self._rng.poisson(expected)):
            end = start + self._rng.uniform(15, longest)
            total += height * self._rng.uniform(0.3, 1) * (self._after(start) - self._after(end))
        return total

    def _sawtooth(self) -> Array:
        cycle: Array = (self._times / self._rng.uniform(200, 4000)) % 1
        return cycle


def _spelled(style: str, time: float, level: str, message: str) -> str:
    if style == "json":
        return json.dumps({"time": stamp(time), "level": level.lower(), "msg": message})
    if style == "logfmt":
        return f"ts={stamp(time)} level={level.lower()} msg={json.dumps(message)}"
    return f"{stamp(time)} {level} {message}"

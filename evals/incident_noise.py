"""The first pass on synthetic metrics as rough as a fault-injection recording: python evals/incident_noise.py

Up to 40 services sampled each second, with heavy spikes, stale and quantized values, idle services and no logs or
changes. Each case is tried with the dependency graph and without it.
"""

import argparse
from collections import Counter

import numpy as np

from langgraph_ctx.incident.analysis import first_pass
from langgraph_ctx.incident.evidence import Series
from langgraph_ctx.incident.sources import Recorded, Sources

FAULTS = ("cpu", "mem", "disk", "delay", "loss", "crash", "none")
START = 1_700_000_000
BUCKETS = np.array([0.0009, 0.0046, 0.009, 0.023, 0.046, 0.09, 0.22, 0.46, 0.9, 2.2, 4.6, 9])


def recording(fault, seed):
    rng = np.random.default_rng([FAULTS.index(fault), seed])
    count, n = rng.choice([12, 40]), rng.choice([720, 1440])
    names = [f"svc{chr(97 + at // 26)}{chr(97 + at % 26)}" for at in range(count)]
    calls = {name: [] for name in names}
    for at in range(1, count):
        for caller in set(rng.integers(0, at // 2 + 1, 2)):
            calls[names[caller]].append(names[at])
    truth = None if fault == "none" else names[rng.integers(1, count)]
    on = (np.arange(n) >= n // 2).astype(float)

    def smooth(values, width=30):
        return np.convolve(np.pad(values, (width - 1, 0), "edge"), np.ones(width) / width, "valid")

    def noise(spread):
        return np.exp(spread * np.repeat(rng.standard_t(4, n // 15).clip(-5, 5), 15))

    def spikes(per_hour, height):
        values = np.zeros(n)
        for at in rng.integers(0, n, rng.poisson(per_hour * n / 3600)):
            values[at : at + rng.integers(5, 35)] = height * rng.lognormal(0, 0.7)
        return values

    series, added, failing = [], {}, {}
    for name in reversed(names):
        idle = rng.random() < 0.2 and name != truth
        usual = 0.004 * rng.uniform(1, 4) * (1 + 3 * len(calls[name]))
        extra = usual * spikes(2, 3) + sum(added[callee] * rng.uniform(0.2, 1.5) for callee in calls[name])
        errors = sum((failing[callee] * rng.uniform(0.2, 1) for callee in calls[name]), np.zeros(n))
        cpu = rng.lognormal(0 if idle else 1.5, 0.8) * noise(0.2) * (1 + spikes(4, 4))
        memory = rng.uniform(1e7, 4e8) * (1 + np.cumsum(spikes(3, 0.001)) + rng.uniform(0, 0.06) * np.arange(n) / n)
        disk = spikes(6, 1e5)
        if name == truth:
            cpu += on * {"cpu": rng.uniform(20, 100), "mem": rng.uniform(10, 40), "disk": 15}.get(fault, 0)
            memory += on * {"mem": rng.uniform(1e8, 5e8), "cpu": 4e6, "disk": 3e7}.get(fault, 0)
            disk += on * (fault == "disk") * 5e7 * noise(0.4)
            slow = {"delay": rng.uniform(0.1, 0.5), "loss": 0.4 * noise(1), "crash": 0}
            extra = extra + on * slow.get(fault, usual * rng.uniform(0, 5))
            errors = errors + on * {"loss": spikes(60, 0.03), "crash": 1}.get(fault, 0)
        elif truth:
            # Requests that wait hold memory.
            memory *= 1 + rng.uniform(0, 0.4) * smooth(np.minimum(extra, 1) * on, 120)
        added[name], failing[name] = extra, np.minimum(errors, 1)
        load = rng.uniform(2, 30) * noise(0.1) * (1 - 0.3 * on * (fault in ("delay", "loss")))
        latency = smooth((usual + extra) * noise(0.15))
        signals = {"cpu": smooth(cpu), "mem": memory * noise(0.005), "diskio": smooth(disk), "workload": smooth(load)}
        if not idle:
            tail = BUCKETS[np.searchsorted(BUCKETS, 2 * latency * noise(0.2)).clip(0, len(BUCKETS) - 1)]
            signals |= {"latency-50": latency, "latency-90": tail, "error": smooth(load * errors + spikes(1, 0.2))}
        for metric, values in signals.items():
            gone = (rng.random(n) < 0.005) | (on * (name == truth and fault == "crash") > 0)
            series.append(Series(name, metric, START + np.arange(n), np.where(gone, np.nan, values)))
    return Recorded(series=series), calls, START + float(n), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the tuning seeds, and list the misses")
    parser.add_argument("--each", type=int, default=15, help="cases of each fault")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    first = 0 if options.tuning else 10_000
    for fault in options.faults:
        right = Counter()
        for seed in range(first, first + options.each):
            metrics, calls, now, truth = recording(fault, seed)
            for graph in (calls, {}):
                suspects = first_pass(Sources(metrics=metrics, dependencies=graph), "it is slow", now=now).suspects
                hit = (suspects[0].service if suspects else None) == truth
                right[bool(graph)] += hit
                if options.tuning and not hit:
                    print(
                        f"  {seed} {bool(graph)} {truth}:", *(f"{s.service} {s.score} {s.reason}" for s in suspects[:2])
                    )
        print(f"{fault:<6} right with the graph {right[True]}/{options.each}, without {right[False]}/{options.each}")


if __name__ == "__main__":
    main()

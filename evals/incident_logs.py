"""Memory and CPU time of the first pass on a large generated log: python evals/incident_logs.py [MEGABYTES...]"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from langgraph_ctx.incident.analysis import first_pass
from langgraph_ctx.incident.evidence import stamp
from langgraph_ctx.incident.sources import LogFiles, Sources

NOW = 1_750_000_000


def write(path: Path, size: int) -> None:
    """An hour of plain and JSON lines with endless ids and words. Calls to ledger fail for the last ten minutes."""
    rng, written = random.Random(0), 0
    with path.open("w") as file:
        while written < size:
            when, word = NOW - 3600 + 3600 * written / size, "".join(rng.choices("ghiklmnoprstuvw", k=7))
            level, message = "INFO", f"GET /items/{rng.getrandbits(64):x} status=200 took={rng.randint(5, 90)}ms"
            if when > NOW - 600 and rng.random() < 0.1:
                level, message = "ERROR", "dial tcp ledger:5432: connection refused"
            elif rng.random() < 0.1:
                message = f"user {word} signed in"
            plain = f"{stamp(when)} {level} [worker-{rng.randint(1, 32)}] request={rng.getrandbits(96):x} {message}"
            record = {"time": stamp(when), "level": level, "msg": message}
            written += file.write((plain if rng.random() < 0.7 else json.dumps(record)) + "\n")


def measure(path: Path) -> None:
    began = time.process_time()
    brief = first_pass(Sources(logs=LogFiles(path, timeout=3600)), "orders is failing", now=NOW)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    took, size = time.process_time() - began, path.stat().st_size / 1e6
    print(f"{size:.0f} MB: {took:.1f} s of CPU, {peak:.0f} MB at the peak, first suspect {brief.suspects[0].service}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(Path(sys.argv[2]))
    else:
        for megabytes in map(int, sys.argv[1:] or (20, 200)):
            with tempfile.TemporaryDirectory() as folder:
                write(log := Path(folder, "orders.log"), megabytes * 10**6)
                # A process of its own, so that the peak is this file's.
                subprocess.run([sys.executable, __file__, "--measure", str(log)], check=True)

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_ctx.compress.shrink import shrink

fuzz = settings(derandomize=True, max_examples=150, deadline=None, database=None)
limits = st.integers(0, 12) | st.integers(80, 600)
FRAGMENTS = [
    *("\n", "\n", "\r\n", " ", "\t", "{", "}", "[", "]", '"', "=", "İ", "\ud800", "\0", "<|endoftext|>", "日本語"),
    *("\n2024-03-01 10:00:00 ", "\nERROR ", "\nINFO ", "1700000000", "status=500", "\nts=1 level=warn msg=", "def f("),
    *(
        "Traceback (most recent call last):\n",
        "\n\tat a.b(C.java:1)",
        "goroutine 1 [running]:\n",
        '\n{"msg":"a","t":1}',
    ),
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=8), max_size=30).map("".join)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.just(10**400),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=3).map(lambda items: items * 12)
        | st.dictionaries(st.sampled_from(["name", "time", "msg", "error", "metric", ""]), inner, max_size=4)
    ),
    max_leaves=12,
)


def count(text):
    return (len(text) + 2) // 3


def erratic(text):
    """A count that does not grow steadily with the text."""
    return len(text) // 4 + 3 * text.count("…") + len(text) % 7


@fuzz
@given(texts, st.integers(1, 60), limits, texts, st.sampled_from([count, erratic]))
def test_any_text_fits(text, repeats, limit, query, counter):
    assert counter(shrink(text * repeats, limit, counter, query).text) <= limit


@fuzz
@given(st.lists(texts, min_size=1, max_size=12), limits, texts)
def test_any_log_fits(messages, limit, query):
    text = "\n".join(f"2024-03-01 10:00:{i:02} WARN {message}" for i, message in enumerate(messages * 5))
    assert count(shrink(text, limit, count, query).text) <= limit


@fuzz
@given(st.lists(documents, min_size=1, max_size=4), st.integers(1, 12), limits, texts)
def test_any_json_fits(items, repeats, limit, query):
    assert count(shrink(json.dumps(items * repeats, indent=1), limit, count, query).text) <= limit


@pytest.mark.parametrize("unit", ["a", " ", "\n", "1", "[", "\ud800", "<|endoftext|>", "日本語", " at a(", "INFO a\n"])
def test_a_huge_run_is_shrunk_without_being_counted(unit):
    counted = []

    def counter(text):
        counted.append(len(text))
        return count(text)

    assert 0 < count(shrink(unit * (500_000 // len(unit)), 200, counter).text) <= 200
    assert sum(counted) < 20_000


@pytest.mark.parametrize(
    "line",
    [
        '    logger.error("failed at 10:00:{0:02}")',
        "+    raise ValueError({0})",
        'tests/test_time.py:{0}:    start = parse("2024-03-01 10:00:00")',
        "tests/test_cart.py::test_{0} ERROR [ 10%]",
        "ERROR tests/test_cart.py::test_{0} - KeyError",
        "ERROR: test_{0} (cart.tests.CartTests)",
        "-rw-r--r-- 1 app app {0} 2024-03-01 10:00:00.000 +0000 cart.py",
        "1a2b3c4d (Ada 2024-03-01 10:00:00 +0000 {0}) total = 0",
    ],
)
def test_code_and_its_tools_are_not_logs(line):
    assert shrink("\n".join(map(line.format, range(500))), 500, count).kind == "text"


def test_a_table_with_times_is_not_a_log():
    rows = (f"2024-03-01 10:00:00,{i},{i * 2}" for i in range(500))
    assert shrink("\n".join(["time,load,queue", *rows]), 500, count).kind == "text"


def test_the_result_is_the_same_in_every_process():
    script = """
import json
from langgraph_ctx.compress.shrink import shrink
words = [a + b + c for a in "ghkl" for b in "mnpr" for c in "stvw"]
rows = [{"id": i, words[i % 64]: words[i % 7], "p": [{"t": j, "v": i * j % 5} for j in range(9)]} for i in range(300)]
lines = [f"10:00:00 INFO {words[i % 64]} {words[i % 9]} done" for i in range(900)]
for text in (json.dumps(rows), "\\n".join(lines), "\\n".join(line[14:] for line in lines)):
    print(ascii(shrink(text, 400, lambda s: len(s) // 3, "gms hnt kpv")))
"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(outputs) == 1

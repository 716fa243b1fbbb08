import json

import pytest

from langgraph_ctx.compress.shrink import shrink


def count(text):
    return (len(text) + 2) // 3


def pods(n=3_000):
    return [
        {"metadata": {"name": f"web-{i}"}, "status": {"phase": "Running", "checks": [{"ok": True, "ms": 10 + i % 50}]}}
        for i in range(n)
    ]


def shrunk(document, limit=600, query=""):
    result = shrink(json.dumps(document, indent=2), limit, count, query)
    assert result.kind == "json"
    return result.text


def row(text, name):
    return next(line for line in text.splitlines() if f'"{name}"' in line)


@pytest.mark.parametrize(
    ("change", "shown"),
    [({"ok": False}, '"ok":false'), ({"ms": 9_000}, '"ms":9000'), ({"drained": "by hand"}, '"drained":"by hand"')],
    ids=["rare value", "outlier", "rare field"],
)
def test_one_odd_row_nested_among_thousands_is_shown_with_its_name(change, shown):
    items = pods()
    items[1_777]["status"]["checks"][0].update(change)
    text = shrunk({"data": {"items": items}})
    assert shown in row(text, "web-1777")
    assert "#1777" in text
    assert '"phase":"Running"' in row(text, "web-0")


@pytest.mark.parametrize("spell", [lambda rows: "\n".join(map(json.dumps, rows)), repr], ids=["lines", "repr"])
def test_other_spellings_are_read_too(spell):
    items = pods()
    items[900]["status"]["phase"] = "Unknown"
    result = shrink(spell(items), 600, count)
    assert result.kind == "json"
    assert '"phase":"Unknown"' in row(result.text, "web-900")
    assert "Running ×2,999, Unknown ×1" in result.text


def test_the_row_in_the_query_is_shown_whole():
    items = pods()
    assert json.dumps(items[2_345], separators=(",", ":")) in shrunk(items, query="Is web-2345 up?")


def test_an_entry_of_a_map_is_found_by_its_key():
    users = {f"user_{i}": {"credit": i} for i in range(3_000)}
    assert '"user_1500":{"credit":1500}' in shrunk(users, query="user_1500")


def test_a_series_is_its_range_and_turning_points():
    def series(pod, spike):
        values = [[1_700_000_000 + 60 * i, "NaN" if i == 3 else str(spike if i == 300 else 1)] for i in range(500)]
        return {"metric": {"pod": pod}, "values": values}

    text = shrunk({"result": [series(f"web-{i}", 97.5 if i == 41 else 1) for i in range(60)]})
    assert "500 points (1 without a value), min 1" in row(text, "web-41")
    assert " 03:13:20Z=97.5 " in row(text, "web-41")


def test_a_list_of_numbers_is_a_series():
    assert "[2500]=-40" in shrunk({"readings": [-40 if i == 2_500 else 20 + i % 2 for i in range(5_000)]})


def test_a_document_that_fits_without_its_indentation_stays_whole():
    assert json.loads(shrunk(pods(15), limit=550)) == pods(15)


def test_a_long_text_in_a_field_is_excerpted_as_text():
    source = "".join(f"def f_{i}():\n    return {i}\n" for i in range(2_000))
    text = shrunk({"path": "a.py", "content": source}, query="f_1200")
    assert '"path":"a.py"' in text
    assert "def f_1200():\n    return 1200\n" in text


@pytest.mark.parametrize("depth", [200, 100_000])
def test_very_deep_nesting_is_text(depth):
    assert shrink('{"a":[' * depth + "1" + "]}" * depth, 100, count).kind == "text"

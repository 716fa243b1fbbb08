"""The cache that bounds a process's memory."""

from langgraph_ctx.support.cache import Recent


def test_a_value_heavier_than_the_cache_is_held_alone_until_the_next():
    cache = Recent(5, len)
    cache.put("light", "ab")
    assert cache.get("made", lambda: "x" * 9) == "x" * 9 and cache.keys() == ["made"]
    cache.put("put", "y" * 9)
    assert cache.keys() == ["put"]
    cache.put("light", "ab")
    assert cache.keys() == ["light"]


def test_a_value_may_outgrow_the_cache():
    cache = Recent(5, len)
    cache.put("light", [1])
    cache.get("growing", list).extend(range(9))
    cache.reweigh("growing")
    assert cache.keys() == ["growing"]

"""Which settings are accepted."""

import pytest

from langgraph_ctx import Compaction, ContextError


@pytest.mark.parametrize(
    "shares",
    [
        {"recent": 0.4},
        {"recent": 0.4, "digest": 0.47},
        {"recent": 0.4, "digest": 0.48},
        {"recent": 0.4, "digest": 0.49},
        {"recent": 0.7, "digest": 0.1},
        {"recent": 0, "digest": 0.8},
    ],
    ids=str,
)
def test_the_digests_share_is_an_upper_limit_whatever_its_value(shares):
    assert Compaction(**shares).digest == shares.get("digest", 0.48)


@pytest.mark.parametrize(
    "shares",
    [{"recent": 0.5}, {"recent": 0.7, "digest": 0.2}, {"digest": 0.9}, {"recent": -0.1}, {"digest": float("nan")}],
    ids=str,
)
def test_shares_must_leave_the_window_room_to_grow(shares):
    with pytest.raises(ContextError, match="no room to grow"):
        Compaction(**shares)

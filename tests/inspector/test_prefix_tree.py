from hypothesis import given
from hypothesis import strategies as st

from langgraph_ctx.inspector.prefix_tree import Piece, PrefixTree


def pieces(names):
    return [Piece(ord(name), 10) for name in names]


def test_a_shared_prefix_is_held_once_and_knows_who_used_it():
    tree = PrefixTree(1_000)
    tree.add(pieces("abcd"), "planner")
    assert tree.match(pieces("abxy")) == 2
    tree.add(pieces("abxyz"), "critic")
    assert tree.size == 70
    assert sorted((tokens, sorted(owners)) for tokens, owners in tree.held()) == [
        (20, ["critic", "planner"]),
        (20, ["planner"]),
        (30, ["critic"]),
    ]


def test_the_least_recently_used_leaf_goes_first_and_its_prefix_stays():
    tree = PrefixTree(60)
    for request in ("abcd", "abxy", "abcd", "abpq"):
        tree.add(pieces(request), "agent")
    assert [tree.match(pieces(request)) for request in ("abcd", "abxy", "abpq")] == [4, 2, 4]
    assert (tree.size, tree.evicted) == (60, 20)
    assert not tree.holds(*pieces("x"))


@given(st.integers(1, 150), st.lists(st.text("abc", max_size=12), max_size=40))
def test_it_agrees_with_a_plain_table_of_every_prefix(capacity, requests):
    tree, used = PrefixTree(capacity), {}
    for now, request in enumerate(requests):
        prefixes = [request[: end + 1] for end in range(len(request))]
        assert tree.match(pieces(request)) == sum(prefix in used for prefix in prefixes)
        tree.add(pieces(request), "agent")
        used.update(dict.fromkeys(prefixes, now))
        while 10 * len(used) > capacity:
            del used[min(used, key=lambda prefix: (used[prefix], -len(prefix)))]
        assert tree.size == 10 * len(used) == sum(tokens for tokens, _ in tree.held())
        assert {name for name in "abc" if tree.holds(*pieces(name))} == {prefix[-1] for prefix in used}

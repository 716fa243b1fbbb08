"""A worker that meets a field which a later release stored says to upgrade."""

import json

import pytest
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import ContextError
from tests.support import WAYS, App

UPGRADE = r"has a field 'colour' that this release does not know\. Upgrade langgraph-ctx"


def add_field_to_rows(store, kind):
    for row in store.search((), limit=10_000):
        if kind in row.namespace:
            value = {**json.loads(row.value["json"]), "colour": "green"}
            store.put(row.namespace, row.key, {**row.value, "json": json.dumps(value)})


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("part", ["ledgers", "windows"])
def test_an_unknown_field_in_the_state_says_to_upgrade(way, part):
    app = App(InMemoryStore(), way=way)
    app.say("Audit the ledger.")
    saved = app.graph.get_state(app.config()).values["ctx"][part]
    later = {name: {**fields, "colour": "green"} for name, fields in saved.items()}
    app.graph.update_state(app.config(), {"ctx": {part: later}})
    with pytest.raises(ContextError, match=UPGRADE):
        app.say("Now sum it up.")


def test_an_unknown_field_in_a_record_says_to_upgrade():
    store = InMemoryStore()
    App(store).say("Audit the ledger.")
    add_field_to_rows(store, "records")
    with pytest.raises(ContextError, match=UPGRADE):
        App(store).records()


def test_an_unknown_field_in_a_memory_says_to_upgrade():
    store = InMemoryStore()
    App(store).engineer.memory.add("Ada prefers window seats.", user="ada")
    add_field_to_rows(store, "memories")
    with pytest.raises(ContextError, match=UPGRADE):
        App(store).engineer.memory.search("window seats", user="ada")

"""Compares the message channel with the ledger, to learn what is new and what the app edited or removed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from langgraph_ctx.support.text import checksum
from langgraph_ctx.window.ledger import Entry, Item, Ledger
from langgraph_ctx.window.messages import role, text_of, wire_hash


@dataclass
class Changes:
    items: list[Item] = field(default_factory=list)  # the channel, without our digest and without repeats
    new: list[Item] = field(default_factory=list)  # new or edited, so not archived yet
    dropped: list[Entry] = field(default_factory=list)  # versions that the app edited away or removed
    amended: list[Item] = field(default_factory=list)  # the app's new versions of messages that left the channel
    struck: list[Entry] = field(default_factory=list)  # removed by the app after they left the channel
    repeats: list[BaseMessage] = field(default_factory=list)  # in the channel again, though they had left it
    digest: Item | None = None
    digest_edited: bool = False
    cleared: bool = False  # the app removed the digest, and with it all that the digest stood for


def identify(message: BaseMessage, taken: set[str]) -> tuple[str, str, str]:
    """The message's ident, key and wire hash. One with no id, or a used one, is told apart by its content and turn."""
    wire = wire_hash(message)
    ident = ident_of(message.id or wire)
    while ident in taken:
        ident = checksum(ident, 6)
    taken.add(ident)
    return ident, checksum(ident + wire), wire


Named = list[tuple[BaseMessage, str, str, str]]


def _is_cleared(named: Named, ledger: Ledger, sealed: Mapping[str, Entry], known: Mapping[str, Entry]) -> bool:
    """Whether the app has done away with the digest: with the task or all the rest, or by writing over it."""
    for message, ident, key, _ in named:
        if ident == ledger.digest_ident:
            original = role(message) != "user" or (ident in sealed and key == sealed[ident].key)
            return not (key in ledger.ours or original or text_of(message).startswith("<ctx_digest>"))
    present = {ident for _, ident, _, _ in named}
    return present.isdisjoint(known) or bool(ledger.task and ledger.task not in present)


def ident_of(message_id: str) -> str:
    return checksum(message_id, 6)


def reconcile(
    channel: Sequence[BaseMessage], ledger: Ledger, sealed: Mapping[str, Entry], unwanted: Collection[str] = ()
) -> Changes:
    """Brings the ledger up to date.

    `sealed` has the entries that have left the channel, and `unwanted` those that the app asked to remove, by ident.
    """
    changes, taken, unwanted = Changes(), set[str](), set(unwanted)
    named = [(message, *identify(message, taken)) for message in channel]
    known = {entry.ident: entry for entry in map(Entry.load, ledger.live)}
    ours = set(ledger.ours)
    if ledger.digest_ident and _is_cleared(named, ledger, sealed, known):
        changes.cleared, sealed = True, {}
        ledger.head, ledger.sealed, ledger.digest_ident, ledger.digest_key = "", 0, "", ""
        ledger.digest, ledger.summarized = "", False
    elif ledger.digest_ident and ledger.digest_ident not in taken:  # meant for the message whose id the digest took
        unwanted.add(ledger.digest_ident)
        ledger.digest_ident = ledger.digest_key = ""
    changes.struck = [sealed[ident] for ident in sorted(unwanted) if ident in sealed]
    changes.dropped += changes.struck
    for message, ident, key, wire in named:
        if ident == ledger.digest_ident:
            changes.digest = Item(Entry(ident, key, 0), message, wire)
            if key in ours:
                continue
            if text_of(message).startswith("<ctx_digest>"):
                changes.digest_edited = True
            elif ident in sealed and key != sealed[ident].key:  # meant for the message whose id the digest took
                changes.amended.append(Item(sealed[ident]._replace(key=key), message, wire))
                changes.dropped.append(sealed[ident])
        elif ident in unwanted:
            changes.repeats.append(message)
        elif entry := known.pop(ident, None):
            item = Item(entry, message, wire, shrunk=key in ours)
            if key != entry.key and not item.shrunk:
                changes.dropped.append(entry)
                item.entry = entry._replace(key=key)
                changes.new.append(item)
            changes.items.append(item)
        elif ident in sealed:
            changes.repeats.append(message)
            if key != sealed[ident].key and key not in ours:
                changes.amended.append(Item(sealed[ident]._replace(key=key), message, wire))
                changes.dropped.append(sealed[ident])
        else:
            changes.items.append(Item(Entry(ident, key, ledger.next_seq), message, wire))
            changes.new.append(changes.items[-1])
            ledger.next_seq += 1
    changes.dropped += known.values()
    ledger.ours = [key for _, _, key, _ in named if key in ours]
    shown = {item.entry.key for item in changes.items if not item.entry.out}
    ledger.views = {key: view for key, view in ledger.views.items() if key in shown}
    return changes

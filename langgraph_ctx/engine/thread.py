"""A thread as one node finds it: its ledger, its archive and their caches."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langgraph.store.base import PutOp

from langgraph_ctx.engine.branch import Branch, Site
from langgraph_ctx.engine.caches import CacheKey, ThreadCache
from langgraph_ctx.engine.edits import follow_edits, follow_scrub
from langgraph_ctx.engine.services import Services
from langgraph_ctx.errors import ContextError, cause
from langgraph_ctx.storage.archive import Archive, MissingSegment, Unstorable
from langgraph_ctx.storage.history import Chain, History, read_chain
from langgraph_ctx.storage.store import ReportingStore, StoreError
from langgraph_ctx.support.text import checksum
from langgraph_ctx.window.ledger import Ledger, Saved, Window
from langgraph_ctx.window.messages import role
from langgraph_ctx.window.reconcile import reconcile

T = TypeVar("T")

TRUSTED_FOR = 1.0  # seconds in which a tool loop does not ask again whether the store still has the thread


class Thread:
    """Lives for one run of one node. Reading it writes nothing.

    It is the only way from a call to the archive. Once that fails, the thread is `unreachable` for the rest of the
    node's run: the run goes on, and nothing leaves the channel.
    """

    def __init__(
        self, services: Services, site: Site, messages: Sequence[BaseMessage], saved: Saved, notes: Mapping[str, Any]
    ) -> None:
        self.services, self.settings, self.site = services, services.settings, site
        self.messages, self.saved, self.notes = messages, saved, notes
        self.count = services.counter.text
        self.window = Window() if site.detached else saved.windows.get(site.node, Window())
        self.unreachable = False
        self._archive: Archive | None = None
        if site.store is not None and site.thread:
            self._archive = Archive(ReportingStore(site.store), site.thread, self.settings.redact)
        self._deferred: Sequence[PutOp] = ()

    # Reading

    @cached_property
    def branch(self) -> Branch:
        """The channel compared with the ledger, with the app's edits followed."""
        ledger, chain, deleted = self._saved_ledger(), Chain(), False
        with self.guard():
            found = self._read_chain(ledger)
            chain, deleted = found or chain, found is None
        if deleted:
            ledger = replace(ledger, head="", sealed=0, summarized=False, unsaved=True)
        ledger, items, digest, changes = reconcile(self.messages, ledger, chain.entries, self.saved.removed)
        branch = Branch(ledger, items, digest, Chain() if changes.cleared else chain, changes, archive_deleted=deleted)
        if changes.digest_edited:
            with self.guard():
                branch = follow_scrub(branch, self.history(branch))
        return follow_edits(branch, self.saved, self.site)

    def history(self, branch: Branch) -> History:
        return History(self.archive, branch.chain, branch.items, branch.changes.amended, self.settings.our_tools)

    def transcript(self) -> list[BaseMessage]:
        """Every original message of the branch, in order."""
        history = self.history(self.branch)
        with self.guard():
            messages = [message for _, message in history.load(history.entries())]
        if self.unreachable:
            raise ContextError(
                f"The first {self.branch.ledger.sealed} messages of thread {self.site.thread!r} are in an archive that "
                "cannot be read. Pass the same `storage` that the thread ran with."
            )
        return messages

    def _saved_ledger(self) -> Ledger:
        channel = self.saved.ledgers.get(self.site.channel, Ledger())
        if not self.site.altered:
            return channel
        # The ledger of altered messages starts as a copy of the channel's, and is dropped when that one moves on.
        own, base = self.saved.ledgers.get(self.site.scope, Ledger()), channel.revision + 1
        return own if own.base == base else replace(channel, base=base, revision=own.revision)

    def _read_chain(self, ledger: Ledger) -> Chain | None:
        """None if the app has had the thread forgotten."""
        if not ledger.head:
            return Chain()
        cache, archive = self.cache, self.archive
        looping = bool(self.messages) and role(self.messages[-1]) == "tool" and not ledger.unsaved
        trusted = looping and time.monotonic() < cache.checked + TRUSTED_FOR
        try:
            if archive and not trusted:  # another process may have deleted what this one has cached
                archive.segment(ledger.head)
                cache.checked = time.monotonic()
            chain = cache.chain = read_chain(archive, ledger.head, cache.chain if archive else Chain())
        except MissingSegment:
            if not (archive and archive.was_forgotten(ledger.head)):
                raise
            self.services.caches.drop(archive.thread)
            return None
        return chain

    # The archive

    @property
    def has_store(self) -> bool:
        return self._archive is not None

    @property
    def archive(self) -> Archive | None:
        """None if there is none, or it has failed. Use it under `guard`."""
        return None if self.unreachable else self._archive

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Survives a failure of the store, or a message that cannot be put in it. Any other error passes."""
        try:
            yield
        except StoreError as error:
            self.unreachable = True
            reason = error.__cause__ or error
            self.services.warnings.warn(
                f"archive {type(reason).__name__}",
                f"The archive cannot be used ({cause(reason)}). Nothing leaves the message channel until it is back, "
                "and what left earlier cannot be recalled. Check the `storage` setting and the store behind it.",
                error,
            )
        except Unstorable as error:
            self.unreachable = True
            self.services.warnings.warn(
                "unstorable", f"{error} Nothing is stored, and nothing leaves the message channel, meanwhile.", error
            )

    def defer(self, ops: Sequence[PutOp]) -> None:
        """These go with the next write, which comes before anything leaves the channel."""
        self._deferred = ops

    def save(self, ops: Sequence[PutOp]) -> bool:
        """Writes to the archive, and says whether that worked."""
        if self.archive is None:
            return False
        with self.guard():
            self.archive.write([*self._deferred, *ops], self.site.user)
            self._deferred = ()
        return not self.unreachable

    # Caches

    @cached_property
    def cache_key(self) -> CacheKey:
        return self._key(self.site.scope)

    @property
    def cache(self) -> ThreadCache:
        return self.services.caches.get(self.cache_key)

    def _key(self, scope: str) -> CacheKey:
        name = scope + self.site.instance
        if self.site.thread is None or self.site.detached:  # only its first message tells it from other runs
            name += checksum("".join(str(message.id) for message in self.messages[:1]))
        return self.site.thread or "", name

    @property
    def _carried(self) -> dict[tuple[type, str], Any]:
        return self.services.caches.get(self._key(self.site.channel)).carried

    def carry(self, name: str, value: object) -> None:
        """Leaves a value for a later node of this thread in this process, which must also manage without it."""
        self._carried[type(value), name] = value

    def carried(self, kind: type[T], name: str, *, take: bool = False) -> T | None:
        values = self._carried
        found: T | None = values.pop((kind, name), None) if take else values.get((kind, name))
        return found

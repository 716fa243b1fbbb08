"""Deletes a thread or a user from a store, and from every cache and index: on request, or when its time is up."""

import time

from langgraph.store.base import BaseStore

from langgraph_ctx.engine.services import Services
from langgraph_ctx.storage.archive import Archive, release_user, threads

SWEEPS_IN_A_LIFE, LONGEST_SWEEP_INTERVAL = 10, 3_600  # the latter in seconds


def forget_thread(services: Services, store: BaseStore, thread: str) -> None:
    Archive(store, thread).forget()
    services.caches.drop(thread)
    services.knowledge.forget_thread(store, thread)


def forget_user(services: Services, store: BaseStore, user: str) -> None:
    for thread in release_user(store, user):
        forget_thread(services, store, thread)
    services.knowledge.forget_user(store, user)


def sweep(services: Services, store: BaseStore) -> None:
    """Deletes what has outlived the time to live. Model calls do this in passing."""
    if services.settings.ttl is None:
        return
    life = services.settings.ttl.total_seconds()
    if not services.stores.sweep_is_due(store, min(life / SWEEPS_IN_A_LIFE, LONGEST_SWEEP_INTERVAL)):
        return
    cutoff = time.time() - life
    with services.warnings.surviving("Expired threads could not be deleted", "A later call tries again."):
        services.knowledge.expire(store)
        for thread, used in threads(store).items():
            if used < cutoff:
                forget_thread(services, store, thread)

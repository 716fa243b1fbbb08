"""The store, and the archive and history of a thread in it."""

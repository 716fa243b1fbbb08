"""A thread as a call finds it: its stored state, what the app has changed since, and its archive."""

"""A call from end to end: fit the request, send it, record it, and commit what it changed."""

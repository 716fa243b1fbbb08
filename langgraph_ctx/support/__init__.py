"""Plumbing that the other packages share, once each."""

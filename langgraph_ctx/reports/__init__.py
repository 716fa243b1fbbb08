"""Presents results, for people and for programs."""

"""Prompt folders, dynamic rules and their lint."""

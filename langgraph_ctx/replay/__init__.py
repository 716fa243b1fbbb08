"""Replays saved conversations through the pipeline."""

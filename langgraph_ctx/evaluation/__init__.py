"""Measures context management: reads saved conversations, replays them, and prices the requests."""

"""Upgrades what earlier releases stored, as it is read, so that all other code knows only the current formats."""

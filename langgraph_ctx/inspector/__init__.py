"""Reads recorded calls and explains them."""

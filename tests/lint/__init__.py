"""Checks for `make lint` that need more than one command."""

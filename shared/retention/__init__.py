"""Keeping a log within bounds."""

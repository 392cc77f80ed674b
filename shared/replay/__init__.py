"""Applying a log to a store."""

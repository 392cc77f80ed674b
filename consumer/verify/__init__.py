"""Proves that a replica equals its log, and mends it where it does not."""

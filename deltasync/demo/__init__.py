"""Demonstrations that run real services, and check their own outcome."""

"""Moves files: from a producer to its consumers, and between local folders, web servers and other storage."""

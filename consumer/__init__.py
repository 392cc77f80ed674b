"""Follows a log and keeps a replica of its data and files."""

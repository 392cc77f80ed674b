"""Compares the log with its source store, and appends what the webhook missed."""

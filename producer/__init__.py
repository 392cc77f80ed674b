"""Turns webhooks into a sequenced log and publishes it."""

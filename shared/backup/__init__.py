"""Backups of a service, and putting its database back together from one or from the history graph."""

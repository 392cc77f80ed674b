"""Triplestores behind one protocol."""

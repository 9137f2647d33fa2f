"""Splitters and their registry."""

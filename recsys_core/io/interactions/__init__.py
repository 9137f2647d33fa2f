"""Readers of ratings, events, query pairs and external results."""

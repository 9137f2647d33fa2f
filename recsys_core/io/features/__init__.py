"""Readers of item features, user features and titles."""

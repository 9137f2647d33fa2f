"""Latency of recommendations from a trained model."""

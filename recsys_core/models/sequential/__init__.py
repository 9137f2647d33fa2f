"""Ranking models that read the order of events: transition counts, and neighbours over baskets."""

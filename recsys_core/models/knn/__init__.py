"""Neighbourhood models for rating prediction, and their similarities."""

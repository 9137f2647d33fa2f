"""Declaring and validating parameters, and loading plug-in code."""

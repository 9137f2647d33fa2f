"""SLIM: a sparse, non-negative regression of each item on the others."""

"""Studies: a paper's experiments, claims and published metrics."""

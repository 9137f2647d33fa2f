"""Tables of results, published values and verdicts."""

"""Bayesian matrix factorisation with side information."""

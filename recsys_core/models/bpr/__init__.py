"""Matrix factorisation with the loss of Bayesian personalised ranking."""

"""A weighted blend of ranking models, tuned on a validation set. docs/blend.md describes the method."""

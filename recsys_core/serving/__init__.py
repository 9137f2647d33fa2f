"""Inference with a trained model, by raw id: predictions, recommendations, explanations and fold-in."""

"""Experiment configs: sweeps, YAML files and studies."""

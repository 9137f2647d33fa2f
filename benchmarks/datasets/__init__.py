"""Benchmark inputs."""

"""Benchmarks. Run a module from the root of the repository, as in `python -m benchmarks.cli.scaling`."""

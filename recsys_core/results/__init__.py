"""Run directories, and queries over their rows."""

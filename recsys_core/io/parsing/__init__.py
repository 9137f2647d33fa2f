"""Converting columns to ids, numbers and timestamps."""

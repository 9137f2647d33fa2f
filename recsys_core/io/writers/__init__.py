"""Writing long outputs in batches."""

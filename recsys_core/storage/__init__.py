"""Atomic files, array archives, stored records and the stage cache."""

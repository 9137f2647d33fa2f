"""Locating, downloading, generating and loading datasets."""

"""In-memory data structures: sparse matrices, id vocabularies, interactions, features and rating scales."""

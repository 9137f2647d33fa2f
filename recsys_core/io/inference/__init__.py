"""Inferring a table's header and the roles and types of its columns."""

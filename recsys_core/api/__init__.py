"""The Python interface: runs the same workflows as the commands, on in-memory tables or files."""

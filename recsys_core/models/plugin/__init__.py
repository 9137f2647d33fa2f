"""The adapter from a user's class to the model interface."""

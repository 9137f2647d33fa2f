"""One module for each family of commands. Heavy imports wait until a command runs."""

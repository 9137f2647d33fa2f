"""Each job from its config to its result, shared by the command line and the Python interface."""

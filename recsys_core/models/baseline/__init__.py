"""The baseline estimate: a mean, two biases and, with user profiles, s_ui."""

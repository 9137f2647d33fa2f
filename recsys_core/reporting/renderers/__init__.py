"""Tables and reports as terminal text, LaTeX and HTML."""

"""The models, in a package for each family. Each `config.py` avoids heavy imports, so that start-up stays fast."""

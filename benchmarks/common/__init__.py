"""Code that ursim's side and the peers' side share. It needs only NumPy, as it also runs in the peers' environment."""

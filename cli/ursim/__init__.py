"""The `ursim` command: options, printing and one error boundary."""

import gc

# Start-up allocates many objects and frees almost none, so frequent garbage collections would only delay it.
gc.set_threshold(100_000)

"""Planning, fitting and scoring runs, locally or on a cluster, and comparing their results."""

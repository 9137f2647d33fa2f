# The rivals that `ursim audit` tunes on validation ratings, each over its grid and its own defaults.
models:
  - {model: svd, regularisation: [0.02, 0.05, 0.1], rate: [0.002, 0.005], initial_deviation: [0.01, 0.1]}
  - {model: knn-baseline, similarity: [msd, pearson-baseline], shrinkage: [25, 100, 400], k: [20, 40, 80]}

"""The settings of the SLIM and BPR benchmarks, selected on a validation split of MovieLens 1M's training set."""

# Both sides of SLIM minimise the same objective and keep the same number of weights.
SLIM_ALPHA, SLIM_L1_RATIO, SLIM_K = 0.09, 0.005, 500
# The peers stop as early as they can without losing 0.001 of nDCG.
IRSPACK_SLIM_PASSES, PEER_SLIM_TOLERANCE = 3, 0.01

BPR_FACTORS = 64
# For each peer: the epochs, the learning rate and lambda with the highest nDCG among five to seven settings.
BPR_PEER_SETTINGS = {"rusket": (80, 0.03, 0.01), "Cornac": (80, 0.03, 0.01), "implicit": (30, 0.01, 0.001)}
# Shorter runs of ursim and of the fastest peer, which reach about the same nDCG.
SHORT_BPR_EPOCHS, SHORT_RUSKET_SETTINGS = 20, (30, 0.03, 0.005)

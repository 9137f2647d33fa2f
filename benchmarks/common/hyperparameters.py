"""The hyperparameters and sample sizes that both sides of a benchmark use."""

KNN_K = 40
KNN_K_SWEEP = [10, 15, 20, 25, 30, 35, 40]
KNN_MODEL_SIZE = 200
SVD_FACTORS, SVD_EPOCHS, SVD_LEARNING_RATE = 40, 100, 0.002

TOP_N = 20
NEIGHBOUR_COUNT = 100
# The default, and about the k of the published content models on CiteULike.
CONTENT_NEIGHBOUR_COUNTS = 100, 800
EASE_RIDGE = 500
IALS_FACTORS, IALS_EPOCHS, IALS_WEIGHT = (64, 128, 256), 15, 0.1
RP3_ALPHA, RP3_BETA = 1.0, 0.5
CHEBYCF_PARAMS = {"vectors": 256, "alpha": 0.2, "beta": 0.4, "order": 8, "flatness": 1.5}

USER_SAMPLE_SIZE = 2048
PREDICTION_SAMPLE_SIZE = 50_000

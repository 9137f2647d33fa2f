"""implicit's side of latency.py: the median milliseconds of `recommend`, for a fitted user and for a history."""

import json
import sys

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.common.hyperparameters import NEIGHBOUR_COUNT
from benchmarks.common.measurement import measure_latency_ms


def main(name, path):
    pairs = np.load(path)
    matrix = sparse.csr_matrix((np.ones(len(pairs["users"])), (pairs["users"], pairs["items"])))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(64, iterations=2) if name == "ials" else CosineRecommender(NEIGHBOUR_COUNT)
        model.fit(matrix, show_progress=False)
        rows = [matrix[user] for user in range(200)]

        def recommend_for_user(user):
            """Slicing the user's row is not timed."""
            return model.recommend(user, rows[user], 10)

        def recommend_for_history(items):
            """Starts from a list of item indices, as ursim starts from a list of their ids."""
            row = sparse.csr_matrix((np.ones(len(items)), items, [0, len(items)]), (1, matrix.shape[1]))
            return model.recommend(0, row, 10, recalculate_user=True)

        histories = [row.indices.tolist() for row in rows]
        print(
            json.dumps(
                [
                    measure_latency_ms(recommend_for_user, range(len(rows))),
                    measure_latency_ms(recommend_for_history, histories),
                ]
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""ursim's side of the content kNN benchmarks: weight the features, find the neighbours, and rank for every user."""

from functools import partial

from benchmarks.common.hyperparameters import CONTENT_NEIGHBOUR_COUNTS
from benchmarks.common.measurement import run_job
from benchmarks.models.ranking import measure_model

measure_content_knn = partial(measure_model, with_features=True, model="item-knn-cbf", weighting="tf-idf", shrinkage=0)

if __name__ == "__main__":
    run_job({f"content kNN {k}": partial(measure_content_knn, k=k) for k in CONTENT_NEIGHBOUR_COUNTS})

"""ursim's side of the SLIM and BPR benchmarks: fit a model, and compute the top items of every user."""

from functools import partial

from benchmarks.common import slim_bpr_settings as settings
from benchmarks.common.measurement import run_job
from benchmarks.models.ranking import measure_model

SLIM_PARAMS = {"alpha": settings.SLIM_ALPHA, "l1_ratio": settings.SLIM_L1_RATIO, "k": settings.SLIM_K}
JOBS = {
    "SLIM": partial(measure_model, model="slim", **SLIM_PARAMS),
    "BPR": partial(measure_model, model="bpr", factors=settings.BPR_FACTORS),
    "BPR, short": partial(measure_model, model="bpr", factors=settings.BPR_FACTORS, epochs=settings.SHORT_BPR_EPOCHS),
}

if __name__ == "__main__":
    run_job(JOBS)

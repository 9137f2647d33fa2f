"""The peers' side of the rating benchmarks. Building a peer's own data structures is not timed.

Each peer gets its fastest setting and every core. A single-threaded peer reports `one_core`.
"""

import itertools
import os

import numpy as np
import pandas as pd

from benchmarks.common.hyperparameters import (
    KNN_K,
    KNN_K_SWEEP,
    KNN_MODEL_SIZE,
    PREDICTION_SAMPLE_SIZE,
    SVD_EPOCHS,
    SVD_FACTORS,
    SVD_LEARNING_RATE,
)
from benchmarks.common.measurement import run_job, time_call
from benchmarks.common.metrics import compute_rmse, sample_indices

MAX_UNSAMPLED_RATINGS = 5_000_000


def read_frames(directory):
    split = np.load(directory / "split.npz")
    ratings = pd.DataFrame({"user_id": split["users"], "item_id": split["items"], "rating": split["values"]})
    ratings = ratings.astype({"user_id": "int32", "item_id": "int32", "rating": "float64"})
    return ratings[~split["test"]], ratings[split["test"]]


def to_surprise_dataset(train):
    import surprise

    reader = surprise.Reader(rating_scale=(train.rating.min(), train.rating.max()))
    return surprise.Dataset.load_from_df(train, reader)


def make_surprise_job(create_model, allows_sampling=False):
    def measure(directory):
        import surprise

        train, test = read_frames(directory)
        trainset, model = to_surprise_dataset(train).build_full_trainset(), create_model(surprise)
        is_sampled = allows_sampling and len(train) > MAX_UNSAMPLED_RATINGS
        queries = test.iloc[sample_indices(len(test), PREDICTION_SAMPLE_SIZE)] if is_sampled else test
        pairs = list(zip(queries.user_id.tolist(), queries.item_id.tolist()))
        fit_seconds, _ = time_call(model.fit, trainset)
        predict_seconds, predictions = time_call(lambda: [model.predict(user, item).est for user, item in pairs])
        return {
            "seconds": fit_seconds + predict_seconds * len(test) / len(queries),
            "fit": fit_seconds,
            "one_core": True,
            "rmse": compute_rmse(predictions, queries.rating.to_numpy()),
            "scaled": f"{PREDICTION_SAMPLE_SIZE:,} predictions" if is_sampled else None,
        }

    return measure


def create_surprise_knn(surprise):
    return surprise.KNNBaseline(k=KNN_K, sim_options={"name": "pearson", "user_based": False}, verbose=False)


def measure_surprise_search(directory):
    """Times two candidates on five folds with every core, and scales that to the seven values of k."""
    import surprise
    from surprise.model_selection import GridSearchCV

    grid = {"k": [25, 25], "sim_options": {"name": ["pearson"], "user_based": [False]}, "verbose": [False]}
    search = GridSearchCV(surprise.KNNBaseline, grid, measures=["rmse"], cv=5, n_jobs=-1)
    data = to_surprise_dataset(read_frames(directory)[0])
    seconds, _ = time_call(search.fit, data)
    return {"seconds": seconds * len(KNN_K_SWEEP) / 2, "scaled": "10 of 35 fits"}


def measure_surprise_ten_splits(directory):
    import surprise
    from surprise.model_selection import ShuffleSplit, cross_validate

    data = to_surprise_dataset(pd.concat(read_frames(directory)))
    model = surprise.KNNBasic(k=30, sim_options={"name": "cosine", "user_based": False}, verbose=False)
    return {
        "seconds": time_call(lambda: cross_validate(model, data, cv=ShuffleSplit(10, random_state=0), n_jobs=-1))[0]
    }


def make_cornac_job(create_model):
    def measure(directory):
        import cornac

        train, test = read_frames(directory)
        data = cornac.data.Dataset.from_uir(list(zip(*(train[name].tolist() for name in train))))
        model = create_model(cornac.models)
        seconds, _ = time_call(model.fit, data)
        users = test.user_id.map(data.uid_map).fillna(-1).to_numpy(int)
        items = test.item_id.map(data.iid_map).fillna(-1).to_numpy(int)
        predictions = model.global_mean + np.where(users < 0, 0, model.u_biases[users])
        predictions += np.where(items < 0, 0, model.i_biases[items])
        if hasattr(model, "u_factors"):
            products = np.einsum("pf,pf->p", model.u_factors[users], model.i_factors[items])
            predictions += np.where((users < 0) | (items < 0), 0, products)
        clipped = np.clip(predictions, train.rating.min(), train.rating.max())
        return {"seconds": seconds, "rmse": compute_rmse(clipped, test.rating.to_numpy())}

    return measure


def read_lenskit_dataset(directory):
    from lenskit.data import from_interactions_df

    return from_interactions_df(read_frames(directory)[0])


def measure_lenskit_similarity(directory):
    from lenskit.knn import ItemKNNScorer

    data, scorer = read_lenskit_dataset(directory), ItemKNNScorer(max_nbrs=KNN_K)
    return {"seconds": time_call(scorer.train, data)[0]}


def measure_lenskit_top_n(directory):
    import lenskit
    from lenskit.knn import ItemKNNScorer

    data = read_lenskit_dataset(directory)
    pipeline = lenskit.topn_pipeline(ItemKNNScorer(max_nbrs=KNN_K, save_nbrs=KNN_MODEL_SIZE))
    pipeline.train(data)
    users = data.users.ids()[sample_indices(data.user_count, 5000)].tolist()
    single_user_seconds = [time_call(lenskit.recommend, pipeline, user, 10)[0] for user in users[::25]]
    batch_seconds = min(
        time_call(lambda jobs=jobs: lenskit.batch.recommend(pipeline, users, 10, n_jobs=jobs))[0] for jobs in (1, 2)
    )
    return {
        "seconds": batch_seconds * data.user_count / len(users),
        "one": np.median(single_user_seconds),
        "scaled": "5,000 users",
    }


def measure_read_csv(directory):
    """Arrow's engine is pandas' fastest, and its only one with threads."""
    import pyarrow.csv  # noqa: F401

    paths = [directory / f"{name}.csv" for name in ("ratings", "genome-scores")]
    return {"seconds": time_call(lambda: [pd.read_csv(path, engine="pyarrow") for path in paths])[0]}


def measure_myfm(directory):
    """Rank 32, 200 draws, both implicit sets and the item features, as relation blocks."""
    from myfm import MyFMRegressor, RelationBlock
    from scipy import sparse

    train, test = read_frames(directory)
    features = sparse.load_npz(directory / "features.npz")
    shape = (max(train.user_id.max(), test.user_id.max()) + 1, features.shape[0])
    rated = sparse.csr_matrix((np.ones(len(train)), (train.user_id, train.item_id)), shape)

    def normalise_rows(matrix):
        return sparse.diags(np.maximum(matrix.getnnz(axis=1), 1) ** -0.5) @ matrix

    sides = [
        [sparse.identity(shape[0]), normalise_rows(rated)],
        [sparse.identity(shape[1]), normalise_rows(rated.T), features],
    ]
    tables = [sparse.hstack(side, format="csr") for side in sides]

    def build_blocks(frame):
        return [RelationBlock(frame[key].to_numpy(), table) for key, table in zip(("user_id", "item_id"), tables)]

    def fit_predict():
        groups = [part.shape[1] for part in itertools.chain(*sides)]
        model = MyFMRegressor(rank=32, random_seed=0)
        model.fit(
            None, train.rating.to_numpy(), build_blocks(train), n_iter=200, n_kept_samples=195, group_shapes=groups
        )
        return model.predict(None, build_blocks(test), n_workers=os.cpu_count())

    seconds, predictions = time_call(fit_predict)
    clipped = np.clip(predictions, train.rating.min(), train.rating.max())
    return {"seconds": seconds, "rmse": compute_rmse(clipped, test.rating.to_numpy()), "one_core": True}


if __name__ == "__main__":
    run_job(
        {
            "Surprise kNNBaseline": make_surprise_job(create_surprise_knn, allows_sampling=True),
            "Surprise ALS": make_surprise_job(lambda surprise: surprise.BaselineOnly(verbose=False)),
            "Surprise SVD": make_surprise_job(
                lambda surprise: surprise.SVD(SVD_FACTORS, SVD_EPOCHS, lr_all=SVD_LEARNING_RATE), allows_sampling=True
            ),
            "Surprise GridSearchCV": measure_surprise_search,
            "Surprise item kNN, 10 splits": measure_surprise_ten_splits,
            "Cornac MF": make_cornac_job(
                lambda models: models.MF(
                    k=SVD_FACTORS, max_iter=SVD_EPOCHS, learning_rate=SVD_LEARNING_RATE, lambda_reg=0.02
                )
            ),
            "Cornac SGD": make_cornac_job(lambda models: models.BaselineOnly(max_iter=20, learning_rate=0.005)),
            "LensKit item kNN fit": measure_lenskit_similarity,
            "LensKit top-10": measure_lenskit_top_n,
            "pandas.read_csv": measure_read_csv,
            "myFM": measure_myfm,
        }
    )

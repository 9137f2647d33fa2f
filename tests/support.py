"""Small test datasets, and functions that run the command."""

import io
import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.sweeps import parse_sweep
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix
from recsys_core.datasets.loading import load_dataset
from recsys_core.datasets.sources import locate_sources
from recsys_core.datasets.synthetic import generate_dataset
from recsys_core.models.training_set import TrainingSet
from ursim.main import main

ROOT = Path(__file__).parents[1]
SMALL_DEMO_FLAGS = "--dataset demo --demo-users 150 --demo-items 60 --demo-ratings 3000"
COMMAND = [sys.executable, "-m", "ursim"]
# Each model class, and each variant that takes a different code path in its fit.
RATING_MODEL_PARAMS = {
    "baseline": {"model": "baseline"},
    "baseline-sui": {"model": "baseline-sui"},
    "baseline-sgd-norm": {"model": "baseline", "profile": "norm", "optimizer": "sgd", "omega": "paper"},
    "knn-baseline": {"model": "knn-baseline", "k": 5},
    "knn-content-sui": {"model": "knn-content-sui", "k": 5, "model_size": 12},
    "item-knn": {"model": "item-knn", "k": 5, "negative": True},
    "regression": {"model": "item-knn", "k": 5, "prediction": "regression"},
    "knn-means": {"model": "knn-means", "k": 5, "similarity": "pearson-baseline"},
    "user-knn": {"model": "user-knn", "k": 5},
    "svd": {"model": "svd", "factors": 5, "epochs": 30},
    "svdpp": {"model": "svdpp", "factors": 5, "epochs": 30},
    "popularity": {"model": "popularity"},
    "bayes": {"model": "bayes", "rank": 4, "draws": 8},
}
RANKING_MODEL_PARAMS = {
    "ease": {"model": "ease", "ridge": 5},
    "rp3beta": {"model": "rp3beta", "k": 6},
    "item-lists": {"model": "item-lists", "k": 6},
    "user-lists": {"model": "user-lists", "k": 6},
    "item-knn-cbf": {"model": "item-knn-cbf", "k": 6},
    "item-knn-cfcbf": {"model": "item-knn-cfcbf", "k": 6},
    "ranking-sui": {"model": "ranking-sui", "base_model": "item-lists", "k": 6},
    "pure-svd": {"model": "pure-svd", "factors": 5},
    "ials": {"model": "ials", "factors": 5},
    "slim": {"model": "slim", "k": 6},
    "bpr": {"model": "bpr", "factors": 5, "epochs": 30},
    "gf-cf": {"model": "gf-cf", "vectors": 3},
    "chebycf": {"model": "chebycf", "vectors": 3},
    "markov": {"model": "markov"},
    "sequential-rules": {"model": "sequential-rules", "model_size": 12},
    "pctm": {"model": "pctm", "popularity_power": -0.01},
    "tifu-knn": {"model": "tifu-knn", "k": 6, "own_weight": 0.2},
    "blend": {"model": "blend"},
    "recent-popularity": {"model": "recent-popularity"},
    "user-frequency": {"model": "user-frequency"},
}


def run_cli(line, code=0, **options):
    """Runs the command in this process. An unhandled exception fails the test."""
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def run_cli_json(line, code=0):
    return json.loads(run_cli(f"{line} --format json", code).stdout)


def normalise_whitespace(text):
    """Collapses whitespace, including the line breaks of wrapped output."""
    return " ".join(text.split())


def get_cli_error(line, code):
    return run_cli(line, code).stderr


def drop_timings(rows):
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]


def run_cli_subprocess(line, **options):
    return subprocess.run([*COMMAND, *shlex.split(line)], capture_output=True, text=True, timeout=300, **options)


def run_shell(script, program="bash"):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run([program, "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert process.returncode == 0, script + process.stderr
    return process.stdout


def format_flags(settings):
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())


def make_run_config(**settings):
    return ExperimentConfig(parse_sweep(settings)).get_single_run("a test")


def load_test_dataset(**settings):
    run_config = make_run_config(**settings)
    return load_dataset(locate_sources(run_config), run_config, "required" if run_config.split == "time" else None)[0]


def to_rating_dict(dataset):
    ratings = getattr(dataset, "histories", dataset).ratings
    pairs = [(dataset.user_ids[u], dataset.item_ids[i]) for u, i in zip(ratings.get_row_indices(), ratings.indices)]
    return dict(zip(pairs, ratings.data.tolist()))


def to_feature_dicts(features):
    """The nonzero values of each row, by feature name."""
    vectors = features.get_vectors(np.arange(features.matrix.shape[0]))
    return [{name: value for name, value in zip(features.names, vector) if value} for vector in vectors]


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def make_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def to_csr_matrix(dense, absent=np.isnan):
    present = ~absent(dense)
    return CsrMatrix.from_entries(*np.nonzero(present), dense[present], dense.shape)[0]


def to_dense_with_nan(matrix):
    dense = np.full(matrix.shape, np.nan)
    dense[matrix.get_row_indices(), matrix.indices] = matrix.data
    return dense


def make_dense_problem(seed, users=23, items=17, features=7, halves=False):
    """Dense ratings (NaN if missing) and features, with an empty user and item, and a zero and a constant vector."""
    rng = np.random.default_rng(seed)
    ratings = 3 + rng.normal(0, 0.7, (users, 2)) @ rng.normal(0, 0.7, (2, items))
    ratings += rng.normal(0, 0.5, ratings.shape)
    ratings = (np.round(2 * ratings) / 2 if halves else ratings).astype(np.float32).astype(float)
    ratings[rng.random(ratings.shape) < 0.4] = ratings[0] = ratings[:, 1] = np.nan
    vectors = rng.normal(0.3, 0.5, (items, features)) * (rng.random((items, features)) < 0.8)
    vectors[2], vectors[3] = 0, 0.5
    return ratings, vectors.astype(np.float32).astype(float)


def make_training_set(ratings, vectors=None, layout="dense", memory=None):
    features = None
    if vectors is not None:
        names, vectors = [f"f{index}" for index in range(vectors.shape[1])], vectors.astype(np.float32)
        matrices = (vectors, None) if layout == "dense" else (None, to_csr_matrix(vectors, np.logical_not))
        features = FeatureMatrix(names, *matrices)
    low, high = np.nanmin(ratings), np.nanmax(ratings)
    scale = RatingScale(low, high, RatingScale.compute_rating_unit(high - low))
    return TrainingSet(to_csr_matrix(ratings), scale, features, memory=memory)


def make_all_pairs(training):
    return to_csr_matrix(np.zeros(training.ratings.shape))


def fit_test_model(training, **settings):
    config = make_run_config(**settings).model
    return config.load_model_class().fit(training, config)


def predict_all_pairs(training, **settings):
    config = make_run_config(**settings).model
    ((_, prediction, _),) = config.load_model_class().fit_predict_many(training, make_all_pairs(training), [config])
    if isinstance(prediction, Exception):
        raise prediction
    return prediction.values.reshape(training.ratings.shape)


def make_frames(users=80, items=40, ratings=1400, seed=0):
    """Synthetic ratings and features with text ids. The item `cold` has features and no ratings."""
    dataset = generate_dataset(users, items, ratings, 12, seed, with_timestamps=True)
    columns = {
        "user": [f"u{user}" for user in dataset.ratings.get_row_indices()],
        "item": [f"i{item}" for item in dataset.ratings.indices],
        "rating": dataset.ratings.data.astype(float),
        "timestamp": dataset.timestamps.astype(int),
    }
    vectors = dataset.features.dense.astype(float).round(4)
    features = pd.DataFrame(np.vstack([vectors, vectors[0]]), columns=dataset.features.names)
    features.insert(0, "item", [*(f"i{item}" for item in range(items)), "cold"])
    features.insert(1, "title", [*dataset.titles, "Not yet rated"])
    return pd.DataFrame(columns), features


def write_frames(**shape):
    ratings, features = make_frames(**shape)
    ratings.to_csv("ratings.csv", index=False)
    features.to_csv("features.csv", index=False)
    return ratings, features

"""Statistics of the user profiles and of s_ui, independent of any model."""

from string import ascii_uppercase
from typing import Any

import numpy as np

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.config.grid import replace_model_params
from recsys_core.config.run_config import RunConfig
from recsys_core.errors import DataError, SettingsError, cite, format_truncated_list, quote_value
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.prepared_split import PreparedSplit
from recsys_core.evaluation.runner import Runner
from recsys_core.models.baseline.biases import Biases, fit_plain_biases
from recsys_core.models.baseline.config import BaselineConfig
from recsys_core.models.baseline.model import fit_slope
from recsys_core.models.baseline.profiles import UserProfiles

_PLOTTED_USER_COUNT = 4
_MIN_TEST_RATINGS = 200


def _build_profiles(runner: Runner, settings: RunConfig) -> tuple[UserProfiles, Biases, PreparedSplit]:
    """The profiles and the plain baseline's biases on the first split, with that split."""
    config = settings.model
    if not (isinstance(config, BaselineConfig) and config.uses_features):
        raise SettingsError(f"{cite('profile')}: choose norm, biased or w-biased.")
    prepared = runner.prepare(Run(settings).list_fits()[0])
    prepared.training.check_supported(config)
    profiles = UserProfiles.from_training_set(prepared.training, config)
    return profiles, fit_plain_biases(prepared.training, config.biases), prepared


def summarise_profiles(runner: Runner, settings: RunConfig) -> list[dict[str, Any]]:
    """The mean and deviation of s_ui, and the slope of the residuals on it, which training pairs overestimate."""
    profiles, plain_biases, (training, test, *_) = _build_profiles(runner, settings)
    columns, rows = settings.model.to_result_columns(), []
    for side, ratings in (("training", training.ratings), ("test", test)):
        s_ui = profiles.compute_s_ui(ratings)
        s_values = s_ui.query_values
        mean = s_values.mean(dtype=np.float64)
        rows.append(
            {
                "profile": columns["profile"],
                "measure": columns["measure"],
                "pairs": side,
                "count": len(s_values),
                "mean": float(mean),
                "sd": float(s_values.std(dtype=np.float64)),
                "slope": fit_slope(s_values - np.float32(mean), ratings.data - plain_biases.predict(ratings)),
                "no_s_ui": int(np.count_nonzero(~s_ui.get_defined_mask(ratings))),
            }
        )
    return rows


def compute_scatter_points(runner: Runner, settings: RunConfig) -> list[dict[str, Any]]:
    """s_ui and the plain baseline's residual, for the training and test pairs of users with many test ratings."""
    settings = replace_model_params(settings, model="baseline")
    if not (settings.model.uses_features and runner.dataset_cache.get_dataset(settings).summary.feature_count):
        return []
    profiles, plain_biases, (training, test, *_) = _build_profiles(runner, settings)
    # The users are sampled, to avoid selection bias. The threshold is lowered if too few have _MIN_TEST_RATINGS.
    test_counts = test.nnz_per_row * (training.ratings.nnz_per_row > 0)
    min_count = np.clip(np.sort(test_counts)[-_PLOTTED_USER_COUNT:][0], 1, _MIN_TEST_RATINGS)
    eligible_users = np.flatnonzero(test_counts >= min_count)
    rng = create_rng(settings.seed, RandomStream.PLOTTED_USERS)
    users = np.sort(rng.permutation(eligible_users)[:_PLOTTED_USER_COUNT])
    points = []
    for side, ratings in (("training", training.ratings), ("test", test)):
        user_ratings = ratings.take_rows(users).scatter_rows(users, ratings.row_count)
        s_values = profiles.compute_s_ui(user_ratings).query_values
        residuals = user_ratings.data - plain_biases.predict(user_ratings)
        for label, user in zip(ascii_uppercase, users):  # A report must not hold users' ids.
            row = user_ratings.get_row_slice(user)
            points.append({"label": label, "side": side, "s": s_values[row], "residual": residuals[row]})
    return points


def list_feature_preferences(
    runner: Runner, settings: RunConfig, user_id: str, feature_count: int
) -> list[dict[str, Any]]:
    profiles, _, prepared = _build_profiles(runner, settings)
    user_ids = prepared.training.user_ids
    if user_id.strip() not in user_ids:
        examples = format_truncated_list(map(quote_value, user_ids[:3]))
        raise DataError(f"There is no user {quote_value(user_id)}; the ids look like {examples}.")
    profile = profiles.compute_vector(user_ids.index(user_id.strip()))
    order = np.argsort(-profile, kind="stable")
    # A norm profile has no sign: its mean is the neutral value.
    neutral = profile.mean() if profiles.profile == "norm" else 0
    sides = ("likes", order[profile[order] > neutral]), ("dislikes", order[profile[order] < neutral][::-1])
    return [
        {
            "profile": settings.model.to_result_columns()["profile"],
            "opinion": opinion,
            "feature": profiles.features.names[feature],
            "score": float(profile[feature]),
        }
        for opinion, features in sides
        for feature in features[:feature_count]
    ]

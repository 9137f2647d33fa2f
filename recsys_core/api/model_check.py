"""Checks that a model satisfies the model interface, on a small synthetic dataset."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recsys_core.api.arguments import wrap_public_function
from recsys_core.api.recommender import Recommender, load, train
from recsys_core.compute.messages import capture_messages
from recsys_core.config.loading import build_config
from recsys_core.datasets.synthetic import generate_dataset
from recsys_core.errors import ModelError, PluginError, UrsimError
from recsys_core.models.config import Capability

_TOLERANCE = 1e-4


class _UnsupportedError(Exception):
    """The model lacks the optional method that a check needs."""


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ModelError(message)


def _is_close(actual: Any, expected: Any) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, atol=_TOLERANCE)


class _ModelChecks:
    """The checks on the model that `settings` describes. Each `check_` method raises `ModelError` if it fails."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._config = settings, build_config(settings).get_single_run("check").model
        self._predicts_ratings = Capability.PREDICT in self._config.capabilities
        dataset = generate_dataset(120, 50, 2400, 12, with_timestamps=True)
        assert dataset.features and dataset.features.dense is not None
        ratings, vectors = dataset.ratings, dataset.features.dense
        columns = {"user": ratings.get_row_indices(), "item": ratings.indices, "rating": ratings.data}
        self._ratings = pd.DataFrame(columns | {"timestamp": dataset.timestamps})
        # The last item has features and no ratings.
        features = pd.DataFrame(np.vstack([vectors, vectors[:1]]))
        self._features = features.add_prefix("feature ").rename_axis("item").reset_index()
        self._pairs = pd.DataFrame([(user, item) for user in (3, 1, 999) for item in (*range(51), 999)])

    def _fit(self, ratings: pd.DataFrame) -> Recommender:
        return train(ratings, self._features, **self._settings)

    @cached_property
    def _model(self) -> Recommender:
        return self._fit(self._ratings)

    def _require_capability(self, capability: Capability, method_signature: str) -> None:
        if capability not in self._config.capabilities:
            raise _UnsupportedError(f"It has no {method_signature}.")

    def _compute_outputs(self, model: Recommender) -> np.ndarray:
        outputs = [model.recommend([1, 3], 20).score]
        if self._predicts_ratings:
            outputs.append(model.predict(self._pairs).prediction)
        return np.concatenate(outputs)

    def check_finite_outputs(self) -> None:
        self._compute_outputs(self._model)
        self._fit(self._ratings[self._ratings.user != 1]).recommend()

    def check_determinism(self) -> None:
        expected, actual = self._compute_outputs(self._model), self._compute_outputs(self._fit(self._ratings))
        _require(_is_close(actual, expected), "Seed its random numbers with data.seed.")

    def check_instance_isolation(self) -> None:
        expected = self._compute_outputs(self._model)
        self._fit(self._ratings.assign(rating=5.5 - self._ratings.rating)[::2])
        actual = self._compute_outputs(self._model)
        _require(_is_close(actual, expected), "Keep what it learns on self, not on the class or module.")

    def check_batch_invariance(self) -> None:
        batch, single = self._model.recommend([1, 3]), self._model.recommend(3)
        is_invariant = _is_close(batch.score[batch.user == 3], single.score)
        if self._predicts_ratings:
            batch, subset = self._model.predict(self._pairs), self._model.predict(self._pairs[::7])
            is_invariant &= _is_close(batch.prediction[::7], subset.prediction)
        _require(is_invariant, "An answer must depend on its own user and item alone.")

    def check_explanations(self) -> None:
        self._require_capability(Capability.EXPLAIN, "explain(user, item)")
        if self._predicts_ratings:
            outputs = self._model.predict(self._pairs[:40:8])[["user", "item", "prediction"]]
        else:
            outputs = self._model.recommend(3, 5)[["user", "item", "score"]]
        for user, item, expected in outputs.itertuples(index=False):
            difference = abs(self._model.explain(user, item).value.sum() - expected)
            _require(difference < 10 * _TOLERANCE, f"The parts miss a prediction by {difference:.3g}.")

    def check_fold_in(self) -> None:
        self._require_capability(Capability.SERVE_NEW_USERS, "for_users(ratings)")
        expected = self._compute_outputs(self._model)
        history = self._ratings[self._ratings.user == 3].assign(user=500)
        _require(len(self._model.recommend(history=history)) > 0, "A new user got no list.")
        actual = self._compute_outputs(self._model)
        _require(_is_close(actual, expected), "for_users must replace arrays, not write into them.")

    def check_persistence(self) -> None:
        with tempfile.TemporaryDirectory() as directory:
            try:
                self._model.save(Path(directory, "model"))
            except PluginError as error:
                raise _UnsupportedError(str(error)) from None
            loaded = load(Path(directory, "model"), self._config.list_plugins() or None)
        expected, actual = self._compute_outputs(self._model), self._compute_outputs(loaded)
        _require(_is_close(actual, expected), "Some of what it learnt is not on self.")


_CHECKS_BY_RULE = {
    "gives finite answers, also for users and items without ratings": _ModelChecks.check_finite_outputs,
    "gives the same answers when fitted again": _ModelChecks.check_determinism,
    "is not changed by fitting another": _ModelChecks.check_instance_isolation,
    "answers the same whatever else is asked": _ModelChecks.check_batch_invariance,
    "explains a prediction by parts that add up to it": _ModelChecks.check_explanations,
    "serves new users from their histories": _ModelChecks.check_fold_in,
    "gives the same answers from its model file": _ModelChecks.check_persistence,
}


@wrap_public_function
def check_model(model: Any, **settings: Any) -> pd.DataFrame:
    """Tests a model for common faults.

    Args:
        model: A class, an instance, a `FILE.py:CLASS` reference or the name of a built-in model.
        **settings: The model's settings, with one value each.

    Returns:
        A row for each `rule`. Its `outcome` is "passed", or "not offered" if it concerns a missing optional method.

    Raises:
        ModelError: The model breaks one or more rules, which the message names.
    """
    return run_model_checks({"model": model, **settings})


def run_model_checks(settings: dict[str, Any]) -> pd.DataFrame:
    """Does the work of `check_model`. The command calls it directly, so that a config error names flags."""
    checks, rows, failures = _ModelChecks(settings), [], []
    for rule, check in _CHECKS_BY_RULE.items():
        try:
            with capture_messages():  # Discards the reader's messages about the synthetic data.
                check(checks)
            rows.append((rule, "passed", ""))
        except _UnsupportedError as reason:
            rows.append((rule, "not offered", str(reason)))
        except UrsimError as error:
            if not rows:  # Every other check would fail for the same reason.
                raise
            failures.append(f"It fails the rule '{rule}': {error.template}")
    if failures:
        raise ModelError(" ".join(failures))
    return pd.DataFrame(rows, columns=["rule", "outcome", "note"])

"""Scoring another tool's predictions or rankings on a split."""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_warning
from recsys_core.config.run_config import RunConfig
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import Vocabulary
from recsys_core.errors import DataError, NotApplicableError, cite, format_count, quote_value
from recsys_core.evaluation.plan import Fit
from recsys_core.evaluation.prepared_split import PreparedSplit
from recsys_core.evaluation.scoring import RankingEvaluation, evaluate_predictions, select_relevant_ratings
from recsys_core.io.files import InputFile
from recsys_core.io.interactions.external_results import read_external_results
from recsys_core.models.base import Prediction, Scorer
from recsys_core.models.external import ExternalConfig
from recsys_core.storage.cache import CacheEntry
from recsys_core.storage.files import get_stat_signature

_SAME_SPLIT_ADVICE = "Make it from the files that `ursim split` writes with the same data, split and seed."


def evaluate_external_results(split: PreparedSplit, fit: Fit) -> CacheEntry:
    config = fit.settings.model
    assert isinstance(config, ExternalConfig)
    if split.negatives:
        raise NotApplicableError(f"{config.name} cannot be scored among {cite('negatives')}.")
    if fit.validation_fold is not None:
        raise NotApplicableError(f"{config.name} holds fixed results, so it cannot be tuned.")
    try:
        results = _ExternalResults(config, split, fit)
        if not results.table.is_ranking:
            return evaluate_predictions(Prediction(results.align_predictions()), split, fit)
        if not fit.settings.top_n:
            raise NotApplicableError(
                f"{config.name} holds lists and no predicted ratings. Score it with {cite('top_n', 10)}."
            )
        scorer = results.build_scorer(fit.settings)
        if fit.settings.test and fit.settings.overlap == "keep":  # The test set has seen pairs, so the lists may too.
            split = split._replace(excluded=CsrMatrix.create_empty(*split.test.shape))
        return RankingEvaluation(scorer, split, fit.settings).evaluate(fit)
    except DataError as error:  # Its message may quote the file's ids and cells.
        error.redacted_message = f"{config.name} is malformed or does not match the test set."
        raise


@dataclass(frozen=True, eq=False)
class _FixedScorer(Scorer):
    """Ranks only the entries of `scores`, which has shape (users, items)."""

    scores: CsrMatrix

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        rows = self.scores.take_rows(users)
        dense_scores = np.full((len(users), shape[1]), -np.inf, np.float32)
        dense_scores[rows.get_row_indices(), rows.indices] = rows.data
        return dense_scores


class _ExternalResults:
    """The table of an `ExternalConfig`, with the dataset's index of each row's user and item, or -1 if unknown."""

    def __init__(self, config: ExternalConfig, split: PreparedSplit, fit: Fit) -> None:
        source, training, split_count = config.source, split.training, fit.run.distinct_split_count
        split_number = fit.split_index % split_count + 1 if split_count > 1 else None
        table_source = InputFile.from_path(source) if isinstance(source, Path) else source.table
        self.table = table = read_external_results(table_source, fit.settings, split_number)
        if isinstance(source, Path) and get_stat_signature(source) != config.stamp:
            raise DataError(f"{source} changed during the run. Run again once it is complete.")
        if training.is_implicit and not table.is_ranking:
            raise DataError(f"{source} needs a column called rank, since events have no ratings to predict.")
        self._source, self._split = source, split
        self._users = Vocabulary(training.user_ids).get_indices(table.users.categories)[table.users.codes]
        self._items = Vocabulary(training.item_ids).get_indices(table.items.categories)[table.items.codes]

    def align_predictions(self) -> Array:
        """Returns the predictions in the entry order of the test set, every pair of which must have one."""
        test, predictions, true_ratings = self._split.test, self.table.values, self.table.true_ratings
        is_unknown = (self._users < 0) | (self._items < 0)
        keys = np.where(is_unknown, -1, self._users * test.column_count + self._items)
        order, test_keys = np.argsort(keys, kind="stable"), test.get_flat_indices()
        rows = order.take(np.searchsorted(keys[order], test_keys), mode="clip")
        if (is_missing := keys[rows] != test_keys).any():
            self._reject_pairs(is_missing, "has no prediction for", " If it holds lists, give it a column called rank.")
        last_rows = order[np.searchsorted(keys[order], test_keys, side="right") - 1]
        if (differs := predictions[rows] != predictions[last_rows]).any():
            self._reject_pairs(differs, "has two different predictions for")
        if true_ratings is not None and (differs := ~np.isclose(true_ratings[rows], test.data, atol=1e-4)).any():
            self._reject_pairs(differs, "has another true rating than ours for")
        if len(test) > 10 and np.array_equal(predictions[rows], test.data):
            raise DataError(f"{self._source} holds the test ratings themselves. Add a column called prediction.")
        if unused_count := len(keys) - len(test):
            unused_rows = format_count(unused_count, "row")
            log_warning(f"{self._source}: {unused_rows} that the test set does not ask for are left out.")
        return predictions[rows]

    def _reject_pairs(self, test_mask: Array, problem: str, advice: str = "") -> NoReturn:
        training, test = self._split.training, self._split.test
        user, item = divmod(int(test.get_flat_indices()[test_mask.argmax()]), test.column_count)
        example = f"user {quote_value(training.user_ids[user])}, item {quote_value(training.item_ids[item])}"
        counts = f"{test_mask.sum():,} of {format_count(len(test), 'test pair')}"
        raise DataError(f"{self._source} {problem} {counts}, such as {example}. {_SAME_SPLIT_ADVICE}{advice}")

    def build_scorer(self, settings: RunConfig) -> Scorer:
        """Raises `DataError` unless every test user has a ranking of known items, and some have `settings.top_n`."""
        source, split, table = self._source, self._split, self.table
        if (is_unknown := self._items < 0).any():
            item_id = quote_value(table.items.categories[table.items.codes[is_unknown.argmax()]])
            raise DataError(f"{source} lists the item {item_id}, which the data lacks. {_SAME_SPLIT_ADVICE}")
        is_known = self._users >= 0
        entries = self._users[is_known], self._items[is_known], table.values[is_known]
        scores, _ = CsrMatrix.from_entries(*entries, split.test.shape)
        relevant, _ = select_relevant_ratings(split, settings)
        if (is_missing := (relevant.nnz_per_row > 0) & (scores.nnz_per_row == 0)).any():
            users = format_count(is_missing.sum(), "test user")
            example = quote_value(split.training.user_ids[is_missing.argmax()])
            raise DataError(f"{source} has no list for {users}, such as {example}. {_SAME_SPLIT_ADVICE}")
        if (max_length := int(scores.nnz_per_row.max())) < (settings.top_n or 0):
            raise DataError(
                f"{source} has lists of at most {max_length} items. Score it with {cite('top_n', max_length)}."
            )
        return _FixedScorer(scores)

"""A fit's split, in the form that models and metrics take."""

from dataclasses import replace
from typing import NamedTuple

from recsys_core.data.dataset import Dataset
from recsys_core.data.event_log import EventLog
from recsys_core.data.exclusions import check_seen_types, get_excluded_pairs
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.evaluation.model_input import ModelInput, restrict_to_known_ids
from recsys_core.evaluation.plan import Fit
from recsys_core.models.training_set import TrainingSet
from recsys_core.splitting.base import TrainTestSplit
from recsys_core.splitting.given_test import infer_holdout_strategy


class PreparedSplit(NamedTuple):
    """Every matrix has shape (users, items).

    Args:
        training: The training data.
        test: The ratings that a model is scored on.
        model_input: What a model is given of those two.
        excluded: The pairs that may not be ranked.
        rankable_test: The entries of `test` that rankings are scored on.
        repeat_fraction: Of the test events, the fraction on pairs that the user's history has already.
        left_out_fraction: The fraction that are not in `rankable_test`.
        negatives: The sampled items to rank each user's test items among, if the dataset has any.
        fold_in: The histories of test users who are absent from `training`, if the splitter holds out users.
    """

    training: TrainingSet
    test: CsrMatrix
    model_input: ModelInput
    excluded: CsrMatrix
    rankable_test: CsrMatrix
    repeat_fraction: float = 0.0
    left_out_fraction: float = 0.0
    negatives: CsrMatrix | None = None
    fold_in: UserInteractions | None = None

    @property
    def histories(self) -> UserInteractions:
        """What a model is given of the test users."""
        return self.fold_in or self.training


def build_split(dataset: Dataset, fit: Fit) -> TrainTestSplit:
    splitter = fit.settings.splitter
    if fit.validation_fold is None:
        return splitter.split(dataset, fit.split_index)
    (split,) = splitter.validation_splits(dataset, fit.split_index, [fit.validation_fold])
    return split


def prepare_split(dataset: Dataset, fit: Fit, memory_limit: int | None) -> PreparedSplit:
    settings, split = fit.settings, build_split(dataset, fit)
    training = TrainingSet.from_split(dataset, split.training, settings.copy_with(seed=fit.model_seed), memory_limit)
    if fit.run.intervention:
        training = fit.run.intervention.transform_training(training, settings.seed)
    fold_in = split.fold_in and split.fold_in.fill_missing_timestamps()
    histories, pair_times = fold_in or training, split.test_timestamps
    check_seen_types(settings.include_seen, histories)
    excluded = get_excluded_pairs(histories, settings.include_seen)
    is_given_test = dataset.test is not None and fit.validation_fold is None
    if is_given_test:
        training = replace(training, splitter=infer_holdout_strategy(split, settings.splitter))
    if settings.splitter.requires_timestamps and not is_given_test:
        model_input = restrict_to_known_ids(training, split.test, pair_times)
    else:
        model_input = ModelInput(training, split.test, pair_times)
    # The negatives were sampled for the test set.
    negatives = dataset.negatives if fit.validation_fold is None else None
    prepared = PreparedSplit(
        training, split.test, model_input, excluded, split.test, negatives=negatives, fold_in=fold_in
    )
    if not (settings.splitter.requires_timestamps or settings.include_seen):
        return prepared
    return prepared._replace(
        rankable_test=split.test.filter_entries(~split.test.mask_entries_in(excluded)),
        repeat_fraction=_compute_event_fraction(split, histories.seen),
        left_out_fraction=_compute_event_fraction(split, excluded),
    )


def _compute_event_fraction(split: TrainTestSplit, pairs: CsrMatrix) -> float:
    """The fraction of the positive test events, or of the test ratings, that are on `pairs`."""
    log = split.test_log or EventLog(split.test.with_ones())
    return float(log.mask_events_on(pairs)[log.sequences.data > 0].mean())

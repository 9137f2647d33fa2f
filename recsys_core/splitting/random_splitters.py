"""Splitters that hold out random ratings, items or users."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recsys_core.errors import DataError, cite
from recsys_core.splitting.base import Splitter, TrainTestSplit, apply_test_mask, create_sampler, hold_out_pairs

if TYPE_CHECKING:
    from numpy import ndarray as Array
    from numpy.random import Generator

    from recsys_core.data.interactions import UserInteractions
    from recsys_core.splitting.sampling import PairSampler


class RandomSplitter(Splitter):
    name = "random"
    description = "random"

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        return sampler.sample_pairs(self.options.test_size)


class KFoldSplitter(Splitter):
    name = "kfold"
    description = "random folds"

    def get_params(self) -> dict[str, Any]:
        return {"folds": self.options.folds}

    @property
    def fold_count(self) -> int:
        return self.options.folds

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        return sampler.sample_fold(self.fold_count, fold_index)


class PerUserSplitter(Splitter):
    name = "user"
    description = "random within each user"

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        return sampler.sample_per_user(self.options.test_size)


class LeaveOneOutSplitter(Splitter):
    name = "leave-one-out"
    description = "one random pair of each user"

    def get_params(self) -> dict[str, Any]:
        return {}

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        return sampler.sample_one_per_user()

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        """Holds out another random pair of each user, drawn anew for each `index`."""
        mask = self.create_sampler(training, rng.spawn(index + 1)[index]).sample_one_per_user()
        return self.apply_mask(training, mask, f"The validation split of {self.cite_params()}")


class ItemSplitter(Splitter):
    """Holds out every rating of some items, to test item cold start."""

    name = "items"
    description = "whole items"

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        return sampler.sample_items(self.options.test_size)

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        """Holds out a fold of the training items."""
        mask = self.create_sampler(training, rng).sample_item_fold(self.options.folds, index)
        return self.apply_mask(training, mask, cite("folds", self.options.folds))

    def drop_leaking_events(self, split: TrainTestSplit) -> TrainTestSplit:
        is_training_item = split.test.nnz_per_column == 0
        training = split.training.filter_auxiliary_events(lambda log: is_training_item[log.sequences.indices])
        return replace(split, training=training)

    def select_protocol_holdout(self, sampler: PairSampler, fraction: float) -> Array | None:
        return sampler.sample_items(fraction)

    def iter_ranking_holdouts(
        self, training: UserInteractions, fraction: float, rng: Generator
    ) -> Iterator[TrainTestSplit]:
        """Only this splitter holds out whole items. Under another, that would tune a model towards unpopular items."""
        mask = create_sampler(training.seen, None, rng).sample_items(fraction, training.seen.column_count)
        yield hold_out_pairs(training, mask)


class HeldOutUserSplitter(Splitter):
    """Strong generalisation: a `test_size` fraction of the users is absent from training.

    A `target_fraction` of each such user's ratings is tested on, and the fitted model folds in the rest.
    """

    name = "held-out-users"
    description = "held-out users, folded in"
    target_fraction = 0.2

    def split_interactions(self, data: UserInteractions, rng: Generator, fold_index: int) -> TrainTestSplit:
        from recsys_core.splitting.sampling import sample_fraction_mask

        is_test_user = sample_fraction_mask(data.ratings.row_count, self.options.test_size, rng)
        return self._hold_out_users(data, is_test_user, rng, self.cite_params())

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        """Holds out a fold of the training users in the same way."""
        from recsys_core.splitting.sampling import sample_fold_mask

        is_test_user = sample_fold_mask(training.ratings.row_count, self.options.folds, index, rng)
        return self._hold_out_users(training, is_test_user, rng, cite("folds", self.options.folds))

    def _hold_out_users(
        self, data: UserInteractions, is_test_user: Array, rng: Generator, cited_params: str
    ) -> TrainTestSplit:
        is_target = create_sampler(data.ratings, None, rng).sample_per_user(self.target_fraction)
        split = apply_test_mask(data, is_target & data.ratings.repeat_per_entry(is_test_user), cited_params)
        training = _filter_users(split.training, ~is_test_user)
        if not training.ratings:
            raise DataError(f"{cited_params} leaves no user for training. Use more data or another split.")
        return replace(split, training=training, fold_in=_filter_users(split.training, is_test_user))


def _filter_users(data: UserInteractions, user_mask: Array) -> UserInteractions:
    """Empties the rows of the users outside `user_mask`, so that user indices do not change."""
    if data.log:
        data = data.with_log(data.log.filter_events(data.log.sequences.repeat_per_entry(user_mask)))
    else:
        data = data.filter_ratings(data.ratings.repeat_per_entry(user_mask))
    return data.filter_auxiliary_events(lambda log: log.sequences.repeat_per_entry(user_mask))

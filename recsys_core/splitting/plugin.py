"""The adapter for a user's splitter. docs/extending.md describes the class that it expects."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys_core.errors import PluginError
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.parameters.plugin_methods import call_plugin_method, check_plugin_method
from recsys_core.splitting.base import Splitter, TrainTestSplit, drop_events_from

if TYPE_CHECKING:
    from numpy import ndarray as Array
    from numpy.random import Generator

    from recsys_core.data.interactions import UserInteractions
    from recsys_core.splitting.sampling import PairSampler


@dataclass(frozen=True)
class PluginSplitter(Splitter):
    code: PluginCode

    def __post_init__(self) -> None:
        check_plugin_method(self.code, "splitter", "split")

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.code.name

    @property
    def requires_timestamps(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.code.target, "requires_timestamps", False))

    @property
    def is_stochastic(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.code.target, "is_stochastic", True))

    def list_plugins(self) -> list[PluginCode]:
        return [self.code]

    @property
    def _has_validation_split(self) -> bool:
        return hasattr(self.code.target, "validation_split")

    @property
    def validation_split_count(self) -> int:
        return 1 if self._has_validation_split else self.options.folds

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        return self._request_mask("split", sampler)

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        if not self._has_validation_split:
            return super().split_training(training, rng, index)
        mask = self._request_mask("validation_split", self.create_sampler(training, rng))
        return self.apply_mask(training, mask, f"{self.name}.validation_split")

    def drop_leaking_events(self, split: TrainTestSplit) -> TrainTestSplit:
        """The cutoff is common to all users if the training ratings all precede the test ratings."""
        if not self.requires_timestamps or split.test_timestamps is None or split.training.timestamps is None:
            return split
        start, log = split.test_timestamps.min(), split.training.log
        training_timestamps = log.timestamps if log else split.training.timestamps
        assert training_timestamps is not None
        end = training_timestamps.max()
        return drop_events_from(split, min(start, math.nextafter(end, math.inf)) if end <= start else None)

    def _request_mask(self, method_name: str, sampler: PairSampler) -> Array:
        import numpy as np

        # Whether timestamps are loaded otherwise depends on the models, which must not change the split.
        sampler.timestamps = sampler.require_timestamps().copy() if self.requires_timestamps else None
        mask = call_plugin_method(self.code, method_name, sampler, self.options.test_size, convert=np.asarray)
        if mask.dtype != bool or mask.shape != sampler.items.shape:
            raise PluginError(
                f"{self.name}.{method_name} returned {mask.dtype} values with shape {mask.shape}; "
                f"expected bool with shape {sampler.items.shape}."
            )
        return mask

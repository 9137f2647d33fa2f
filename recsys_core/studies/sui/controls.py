"""The audit's two control experiments, each of which is a deliberate fault."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.evaluation.intervention import Intervention

if TYPE_CHECKING:
    from recsys_core.data.sparse import CsrMatrix
    from recsys_core.models.baseline.config import BaselineConfig
    from recsys_core.models.training_set import TrainingSet


class ShuffledFeatures(Intervention):
    name = "shuffle"
    description = "features shuffled"

    def transform_training(self, training: TrainingSet, seed: int) -> TrainingSet:
        if training.features is None:
            return training
        order = create_rng(seed, RandomStream.SHUFFLED_FEATURES).permutation(training.ratings.column_count)
        return replace(training, features=training.features.take_rows(order))


class LeakedProfiles(Intervention):
    name = "leak"
    description = "test ratings leaked into profiles"

    def build_model_arguments(self, test: CsrMatrix) -> dict[str, Any]:
        from recsys_core.models.baseline.profiles import SUi, UserProfiles

        @cache
        def compute_leaked_s_ui(training: TrainingSet, pairs: CsrMatrix, config: BaselineConfig) -> SUi:
            profiles = UserProfiles.from_training_set(training, config)
            leaked_profiles = replace(profiles, ratings=training.ratings.concatenate_entries(test)[0])
            return leaked_profiles.compute_s_ui(pairs, training.ratings)

        return {"s_ui_provider": compute_leaked_s_ui}

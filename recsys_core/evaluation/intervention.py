"""The interface through which a study's control experiment alters a fit. No setting selects one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from recsys_core.data.sparse import CsrMatrix
    from recsys_core.models.training_set import TrainingSet


@dataclass(frozen=True)
class Intervention:
    # Identifies it in cache keys and in files of predictions.
    name: ClassVar[str]
    # The value of the result column `tampered`.
    description: ClassVar[str]

    def transform_training(self, training: TrainingSet, seed: int) -> TrainingSet:
        return training

    def build_model_arguments(self, test: CsrMatrix) -> dict[str, Any]:
        """Further keyword arguments for the model's `fit_predict_many`. `test` has shape (users, items)."""
        return {}

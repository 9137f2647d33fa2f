"""The features of one input, before they are joined with other inputs."""

from dataclasses import dataclass, field

import numpy as np

from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn


@dataclass(eq=False)
class FeatureBlock:
    """The features from one column or one group of columns. `matrix` has shape (ids, len(names))."""

    names: list[str]
    matrix: np.ndarray | CsrMatrix
    # The name of the one column that the features come from, or "".
    column_name: str = ""


@dataclass(eq=False)
class FeatureTable:
    """Describes items or users. Each block has a row, and `titles` an element, for each of `ids`."""

    label: str
    ids: list[str]
    blocks: list[FeatureBlock] = field(default_factory=list)
    titles: list[str] | None = None
    column_names: list[str] = field(default_factory=list)

    @property
    def feature_names(self) -> list[str]:
        return [name for block in self.blocks for name in block.names]


def take_last_per_id(ids: CategoricalColumn, row_values: np.ndarray) -> np.ndarray:
    """Returns the value of each id's last row, with shape (len(ids.categories), ...)."""
    result = np.empty((len(ids.categories), *row_values.shape[1:]), row_values.dtype)
    result[ids.codes] = row_values
    return result

"""Rounds the parameters of fitted base models, so that a model file compresses well.

Scores and reasons are all computed from the rounded parameters, so a saved blend answers as the fitted one does.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.blend.base_models import BaseRanker
from recsys_core.models.common.quantisation import round_mantissas


def compact_base_models(models: list[BaseRanker]) -> list[BaseRanker]:
    """Copies of `models` with rounded matrices. Models that shared a matrix still do."""
    compacted: dict[int, Any] = {}

    def compact_matrix(value: Any) -> Any:
        if id(value) not in compacted:
            compacted[id(value)] = _compact_matrix(value)
        return compacted[id(value)]

    return [
        replace(model, **{field.name: compact_matrix(getattr(model, field.name)) for field in fields(model)})
        for model in models
    ]


def _compact_matrix(value: Any) -> Any:
    """Any `value` other than a matrix is returned as it is."""
    if isinstance(value, CsrMatrix):
        # Transposing twice sorts each row's indices, whose differences then take few bits.
        return value.with_data(round_mantissas(value.data)).transpose().transpose()
    return round_mantissas(value) if isinstance(value, np.ndarray) and value.ndim == 2 else value

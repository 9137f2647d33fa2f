"""A prediction or a score as a table of additive contributions."""

from typing import Any

import numpy as np

from recsys_core.errors import SettingsError, cite
from recsys_core.models.base import Contribution
from recsys_core.models.config import Capability
from recsys_core.models.protocols import SupportsExplanation, SupportsPairTimes
from recsys_core.serving.trained_model import TrainedModel


def explain_pair(
    trained: TrainedModel, user_id: str, item_id: str, explains_score: bool, time: float | None
) -> list[dict[str, Any]]:
    """Rows whose values sum to the prediction at `time` or, with `explains_score`, to the recommendation score."""
    trained.require_capability(Capability.EXPLAIN)
    item = trained.require_index("item", item_id)
    user = trained.require_index("user", user_id)
    if time is not None and explains_score:
        raise SettingsError(f"A list is the same at every time, so {cite('time')} does not go with the score.")
    model = trained.recommendation_model if explains_score else trained.model
    assert isinstance(model, SupportsExplanation)
    if time is not None and isinstance(model, SupportsPairTimes):
        contributions = model.explain_at_time(user, item, time)
    else:
        (contributions,) = model.explain(user, np.array([item]))
    if explains_score and model.scores_are_ratings:
        contributions.append(Contribution("popularity", trained.default_score_offsets[item]))
    elif not explains_score and trained.has_capability(Capability.PREDICT):
        unclipped = sum(contribution.value for contribution in contributions)
        if correction := trained.clip_to_scale(np.array(unclipped)) - unclipped:
            contributions.append(Contribution("clipped to the scale", float(correction)))
    return [_to_row(trained, contribution) for contribution in contributions]


def _to_row(trained: TrainedModel, contribution: Contribution) -> dict[str, Any]:
    if (index := contribution.index) is None:
        raw_id, name = "", ""
    elif contribution.kind == "feature":
        raw_id, name = "", trained.feature_names[index]
    elif contribution.kind == "similar user":
        raw_id, name = trained.training_user_ids[index], ""
    else:
        raw_id, name = trained.item_ids[index], trained.titles[index]
    return {
        "part": contribution.kind,
        "id": raw_id,
        "name": name,
        "rating": contribution.rating,
        "share": contribution.weight_fraction,
        "value": float(contribution.value),
    }

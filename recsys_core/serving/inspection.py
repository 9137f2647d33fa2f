"""The summary of a trained model that `ursim inspect` shows."""

from typing import Any

from recsys_core.data.time_units import format_time
from recsys_core.serving.trained_model import TrainedModel

_METRIC_LABELS = {
    "rmse": "RMSE",
    "ndcg": "nDCG@10",
    "ndcg_of_popularity": "nDCG@10 of popularity alone",
    "ndcg_of_best_member": "nDCG@10 of the best member",
    "ndcg_of_recent_popularity": "nDCG@10 of recent popularity",
    "ndcg_with_repeats": "nDCG@10 with repeats",
    "ndcg_of_user_frequency": "nDCG@10 with repeats, of user frequency",
    "start_time": "everything from",
    "users": "users",
}


def describe_model(trained: TrainedModel) -> dict[str, Any]:
    """Values by label. A file from an earlier release may lack the date and the validation metrics."""
    metadata, histories = trained.metadata, trained.histories
    model, validation_metrics = trained.recommendation_model, dict(metadata.get("held_out", {}))
    if "start_time" in validation_metrics:
        validation_metrics["start_time"] = format_time(validation_metrics["start_time"])
    summary = {
        "model": metadata["model"],
        "lists by": metadata.get("lists"),
        "data": metadata["data"],
        "trained on": metadata.get("date"),
        "ursim": metadata.get("ursim"),
        "users": trained.training_user_count,
        "histories": None if trained.has_histories else "not stored",
        "items": len(trained.item_ids) - 1,
        "pairs" if trained.is_implicit else "ratings": trained.rating_count,
        "events beside the ratings": trained.event_pair_count or None,
        "scale": None if trained.is_implicit else f"{trained.scale.low:g} to {trained.scale.high:g}",
        "features": len(trained.feature_names),
        "users' traits": len(histories.user_features.names) if histories.user_features else None,
        "labels": len(trained.labels.names) if trained.labels else None,
        **metadata["settings"],
        "popularity_weight": trained.popularity_weight if model.scores_are_ratings else None,
        **trained.model.get_diagnostics(),
        **(trained.ranking_model.get_diagnostics() if trained.ranking_model else {}),
        **{f"held out: {_METRIC_LABELS.get(name, name)}": value for name, value in validation_metrics.items()},
    }
    return {name: value for name, value in summary.items() if value is not None}

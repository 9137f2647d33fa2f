"""The notes under a table of results, and its Note column."""

from typing import Any

from recsys_core.evaluation.results import ResultRow, RunStatus, is_worse_than_mean
from recsys_core.reporting.labels import describe_run, format_value
from recsys_core.reporting.protocol import describe_protocol

_FALLBACK_DESCRIPTIONS = {
    "unseen_user": "an unseen user",
    "unseen_item": "an unseen item",
    "no_neighbours": "no neighbour",
    "no_s_ui": "no s_ui (an empty or constant vector)",
}


def describe_anomalies(rows_by_group: dict[Any, ResultRow], has_errors: bool) -> str:
    """For the Note column of one line. Without column groups, the only key of `rows_by_group` is None."""
    marks = {group: _describe_anomaly(row, has_errors) for group, row in rows_by_group.items()}
    return ", ".join(
        mark if group is None else f"{mark} ({format_value(group).upper()})" for group, mark in marks.items() if mark
    )


def _describe_anomaly(row: ResultRow, has_errors: bool) -> str:
    """In a table with errors, a failure's status is in the RMSE column instead."""
    if row["status"] == RunStatus.DIVERGED or (row["status"] != RunStatus.OK and not has_errors):
        return str(row["status"])
    worse = [metric.upper() for metric in ("rmse", "mae") if is_worse_than_mean(row, metric)]
    if worse:
        return f"{' and '.join(worse)} worse than the mean"
    return "given the test times" if "rmse_without_times" in row else ""


def _describe_relevance(row: ResultRow) -> str:
    value = "weight" if "least_weight" in row else "rating"
    threshold = row["relevant_from"]
    return f"a test {value} of {format_value(threshold)} or more" if threshold else "any test item"


def _describe_candidates(row: ResultRow) -> str:
    include_seen = row.get("include_seen")
    if isinstance(include_seen, str):
        return f"all items on which the user has no other event in training than {include_seen.replace(',', ' or ')}"
    return "all items, seen or not" if include_seen else "all items that the user does not have in training"


def _describe_repeats(rows: list[ResultRow]) -> list[str]:
    notes = []
    for row in (row for row in rows if "repeat_share" in row):
        if not row.get("include_seen"):
            notes.append(
                f"{row['left_out_share']:.1%} of the test events are left out as repeats of the user's earlier items. "
                "The setting include_seen scores them."
            )
        elif row["left_out_share"] >= 0.0005:
            left_out = f"{row['left_out_share']:.1%} are left out, as their items are excluded"
            notes.append(f"{row['repeat_share']:.1%} of the test events are repeats; {left_out}.")
        else:
            notes.append(f"{row['repeat_share']:.1%} of the test events are repeats, and are scored.")
    return list(dict.fromkeys(notes))


def build_notes(rows: list[ResultRow], names: list[str]) -> list[str]:
    """`names` are the settings that identify a run in a note."""
    notes = [describe_protocol(rows)]
    if {"paper", "holdout"} <= {row.get("omega") for row in rows if "reading" not in row}:
        notes.append(
            "omega: paper is the published rule; holdout is ursim's, fitted on a tenth of the training ratings."
        )
    for row in rows:
        if "rmse_without_times" in row:
            notes.append(
                f"{describe_run(row, names)} was given the time of each test pair. Without those times its RMSE is "
                f"{row['rmse_without_times']:.4f} and its MAE {row['mae_without_times']:.4f}."
            )
    counts = {text: max(row.get(name, 0) for row in rows) for name, text in _FALLBACK_DESCRIPTIONS.items()}
    if prediction_count := max(row.get("test_ratings", 0) for row in rows):
        descriptions = ", ".join(f"{count:,} with {text}" for text, count in counts.items() if count)
        qualifier = " (the most in any row)" if len(rows) > 1 and descriptions else ""
        notes.append(f"Fallbacks in {prediction_count:,} predictions{qualifier}: {descriptions or 'none'}.")
    if hits := dict.fromkeys(_describe_relevance(row) for row in rows if "relevant_from" in row):
        candidates = " or, in other rows, ".join(
            dict.fromkeys(_describe_candidates(row) for row in rows if "top_n" in row)
        )
        if negative_count := max(row.get("sampled_negatives", 0) for row in rows):
            candidates = f"the test items and about {negative_count:.0f} sampled others"
        notes.append(f"Top-N: the candidates are {candidates}; a hit is {' or, in other rows, '.join(hits)}.")
    notes += _describe_repeats(rows)
    if cold_fraction := max(row.get("cold_user_share", 0) for row in rows):
        notes.append(f"{cold_fraction:.1%} of the tested users are cold: they have nothing in the training data.")
    if any(row.get("popularity_weight") for row in rows):
        notes.append("Lists are ordered by prediction + popularity_weight * ln(1 + the item's number of ratings).")
    if means := {(row["rmse_of_mean"], row["mae_of_mean"]) for row in rows if row.get("worse_than_mean")}:
        rmse, mae = min(means)
        notes.append(f"Predicting the training mean for every pair gives RMSE {rmse:.4f} and MAE {mae:.4f}.")
    for error in dict.fromkeys(row["error"] for row in rows if row.get("error")):
        failed = [row for row in rows if row.get("error") == error]
        subject = describe_run(failed[0], names) if len(failed) == 1 else f"{len(failed)} runs"
        notes.append(f"{failed[0]['status'].capitalize()}, {subject}: {error}")
    return notes

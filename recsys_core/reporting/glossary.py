"""Technical terms, each defined under the first table that uses it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from recsys_core.reporting.document import Figure, ReportTable

_DEFINITIONS = {
    r"s_ui": (
        "s_ui is how well an item's features fit a user's profile, which sums up the features of the items that they "
        "rated. omega is the weight with which s_ui is added to a prediction."
    ),
    r"w-biased": (
        "A norm profile weights each rated item by its rating, and a biased one by how far the rating lies above what "
        "was expected. A w-biased profile also weights each feature by its own strength."
    ),
    r"\bmeasure\b.*\bomega\b": "The measure is how s_ui compares a profile with an item.",
    r"\bsimilarity k\b": "A kNN model predicts from the k items or users that are nearest by its similarity.",
    r"\b(ALS|SGD)\b": (
        "The baseline is the mean rating plus a bias for the user and one for the item. ALS (alternating least "
        "squares) and SGD (stochastic gradient descent) are two ways to fit it."
    ),
    r"\bRMSE\b": "RMSE is the root of the mean squared error of the predicted ratings; lower is better.",
    r"\bMAE\b": "MAE is the mean size of the errors; lower is better.",
    r"\b(RMSE|MAE) sd\b": "sd is the standard deviation over the splits.",
    r"\bLog loss\b": "Log loss is lower the more probability a model gave to the true rating.",
    r"\bFallbacks in\b": "A fallback is a simpler prediction, made where a model lacks what it needs.",
    r"\bPrecision@": (
        "Precision@N is the share of a list's N items that are hits, and recall is the share of the user's possible "
        "hits that are listed."
    ),
    r"\bnDCG\b": "nDCG runs from 0 to 1, and is higher the nearer the top of a list its hits stand.",
    r"\bHit rate@": "The hit rate is the share of lists with a hit.",
    r"\bCoverage@": "Coverage is the share of items that are in any list.",
}


def add_glossary_notes(parts: Iterable[ReportTable | Figure]) -> list[ReportTable | Figure]:
    pending, annotated = dict(_DEFINITIONS), []
    for part in parts:
        if isinstance(part, ReportTable) and not part.detail:
            text = " ".join([*part.header, *(cell for row in part.rows for cell in row), *part.notes])
            if definitions := [pending.pop(pattern) for pattern in list(pending) if re.search(pattern, text)]:
                part = replace(part, notes=[" ".join(definitions), *part.notes])
        annotated.append(part)
    return annotated

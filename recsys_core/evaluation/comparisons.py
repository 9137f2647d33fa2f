"""Paired comparisons of two results, and the choice of pairs for a table that has no claims."""

from dataclasses import dataclass, replace
from typing import Any

from recsys_core.compute.messages import log_info
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import UrsimError
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import WARM_USERS, ResultRow, RunResult, Stratum
from recsys_core.evaluation.statistics import EffectEstimate, estimate_effect
from recsys_core.splitting.options import SplitSettings

# A longer table of paired tests is unreadable. A study's claims can select the relevant pairs.
_MAX_PAIRED_TESTS = 60
_MIN_COLD_FRACTION = 0.05


@dataclass(frozen=True)
class PairedComparison:
    candidate: RunResult
    reference: RunResult
    effect: EffectEstimate | None
    # The users that it is limited to.
    stratum: Stratum | None = None

    @property
    def diverged(self) -> bool:
        """If so, it has no effect estimate and does not count towards its claim's verdict."""
        return self.candidate.diverged or self.reference.diverged

    @property
    def error(self) -> UrsimError | None:
        """Why one of the two results has no metrics."""
        return self.candidate.error or self.reference.error


def compare_results(
    candidate: RunResult,
    reference: RunResult,
    metric_name: str,
    comparison_count: int = 1,
    min_gain_percent: float = 0,
    margin_percent: float = 0,
    stratum: Stratum | None = None,
) -> PairedComparison:
    """See `estimate_effect`. `margin_percent` is the claimed gain, as a percentage of the reference's value."""
    comparison = PairedComparison(candidate, reference, None, stratum)
    candidate_sums = candidate.get_user_sums(metric_name, stratum)
    reference_sums = (
        reference.row[metric_name] if reference.is_quoted else reference.get_user_sums(metric_name, stratum)
    )
    if candidate_sums is None or reference_sums is None or comparison.error or comparison.diverged:
        return comparison
    effect = estimate_effect(candidate_sums, reference_sums, metric_name, comparison_count, min_gain_percent)
    effect = effect and replace(effect, margin=abs(effect.reference_value) * margin_percent / 100)
    return replace(comparison, effect=effect)


def has_many_cold_users(row: ResultRow) -> bool:
    """Whether enough tested users have no training data that their fallbacks could decide a comparison."""
    cold_fraction = max(row.get("cold_user_share", 0), row.get("unseen_user", 0) / row.get("test_ratings", 1))
    return bool(cold_fraction >= _MIN_COLD_FRACTION)


def compare_personalisation(candidate: RunResult, reference: RunResult, metric_name: str) -> PairedComparison:
    """`compare_results` on the warm users if many are cold, and if enough are warm. Otherwise it is on all users."""
    if has_many_cold_users(candidate.row) and (sums := candidate.get_user_sums(metric_name)):
        warm_sums = candidate.get_user_sums(metric_name, WARM_USERS)
        comparison = compare_results(candidate, reference, metric_name, stratum=WARM_USERS)
        if comparison.effect and warm_sums and warm_sums.counts.sum() < sums.counts.sum():
            return comparison
    return compare_results(candidate, reference, metric_name)


def pair_user_models_with_others(runs: list[Run]) -> list[tuple[Run, Run]]:
    """Pairs each run of a plug-in or of external results with every other model's runs on the same split."""
    user_runs = [run for run in runs if not run.settings.model.is_trainable or run.settings.model.list_plugins()]
    pairs = [
        (candidate, reference)
        for index, candidate in enumerate(user_runs[: _MAX_PAIRED_TESTS + 1])
        for reference in runs
        if reference not in user_runs[: index + 1]
        and _get_protocol_key(candidate) == _get_protocol_key(reference)
        and not _has_same_plugins(candidate, reference)
    ]
    if len(pairs) > _MAX_PAIRED_TESTS:
        log_info("These runs make too many pairs to test them all. State the ones that matter as claims in a study.")
        return []
    return pairs


def pair_first_with_others(runs: list[Run]) -> list[tuple[Run, Run]]:
    """Pairs the first run on each split with every other run on that split."""
    first_runs = {_get_protocol_key(run): run for run in reversed(runs)}
    pairs = [(first_runs[_get_protocol_key(run)], run) for run in runs]
    return [(first_run, run) for first_run, run in pairs if run != first_run]


def _has_same_plugins(candidate: Run, reference: Run) -> bool:
    plugins = candidate.settings.model.list_plugins()
    return bool(plugins) and plugins == reference.settings.model.list_plugins()


def _get_protocol_key(run: Run) -> tuple[Any, ...]:
    return tuple(run.settings.select_values(DataSettings, SplitSettings, ("top_n",)).values())

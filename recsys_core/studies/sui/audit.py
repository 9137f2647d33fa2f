"""Control experiments that test whether the gain from s_ui is real."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from recsys_core.config import grid
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.loading import read_config
from recsys_core.config.run_config import RunConfig
from recsys_core.config.study import PublishedResult
from recsys_core.errors import NotApplicableError, cite
from recsys_core.evaluation.comparisons import PairedComparison, compare_results
from recsys_core.evaluation.intervention import Intervention
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import RunResult
from recsys_core.evaluation.runner import Runner
from recsys_core.evaluation.statistics import estimate_effect
from recsys_core.models import registry
from recsys_core.studies.provenance import is_official
from recsys_core.studies.published import get_method_key, index_published_entries
from recsys_core.studies.sui.controls import LeakedProfiles, ShuffledFeatures
from recsys_core.tuning import grid_search

CheckKind = Literal["omega", "leak", "shuffle", "time", "cold", "plain", "tuned", "activity", "popularity"]

_STRATUM_LABELS: dict[Literal["activity", "popularity"], tuple[str, ...]] = {
    "activity": ("least active users", "middle third of users", "most active users"),
    "popularity": ("least rated items", "middle third of items", "most rated items"),
}


@dataclass(frozen=True)
class AuditCheck:
    kind: CheckKind
    label: str
    comparison: PairedComparison


@dataclass(frozen=True)
class AuditResult:
    checks: list[AuditCheck]
    results: list[RunResult]
    # On the paper's own data: each protocol's mean distance from the published RMSE.
    distances: dict[str, float]


class _PlannedCheck(NamedTuple):
    kind: CheckKind
    label: str
    candidate: Run
    reference: Run


def _plan_checks(config: ExperimentConfig) -> list[_PlannedCheck]:
    """The checks of the baseline and of kNNContent. Each candidate run has s_ui, and its reference run does not."""

    def build_run_config(model: str, omega: str = "holdout", **changes: str) -> RunConfig:
        selector = {name: [value] for name, value in {"model": model, "omega": omega, **changes}.items()}
        return config.get_single_run("audit", selector)

    rules: tuple[str, ...] = ("paper", "least-squares", "holdout")
    variations: list[tuple[CheckKind, str, dict[str, Any], Intervention | None]] = [
        *[("omega", f"omega: {rule}", {"omega": rule}, None) for rule in rules],
        ("leak", "omega: paper, test ratings LEAKED into profiles", {"omega": "paper"}, LeakedProfiles()),
        ("shuffle", "features shuffled between items", {}, ShuffledFeatures()),
    ]
    if not config.settings.test:
        variations += [
            ("time", "split by time", {"split": "time"}, None),
            ("cold", "cold items", {"split": "items"}, None),
        ]
    checks = []
    for kind, label, changes, intervention in variations:
        for model in ("baseline-sui", "knn-content-sui"):
            settings = build_run_config(model, **changes)
            without_s_ui = grid.replace_model_params(settings, profile="none")
            reference = Run(without_s_ui, intervention if kind == "shuffle" else None)
            checks.append(_PlannedCheck(kind, label, Run(settings, intervention), reference))
    for rule in ("paper", "holdout"):  # The paper's best model should beat the plain baseline.
        best = build_run_config("knn-content-sui", rule)
        plain = grid.replace_model_params(best, model="baseline", profile="none")
        checks.append(_PlannedCheck("plain", f"omega: {rule}, against the plain baseline", Run(best), Run(plain)))
    return checks


def _list_rival_grids(config: ExperimentConfig) -> list[list[RunConfig]]:
    """The grids that each rival is tuned over. Each includes its model's defaults."""
    model_sweep = config.get_model_sweep()
    protocol = replace(config, values={name: sweep for name, sweep in config.values.items() if name not in model_sweep})
    entries = config.models or read_config("audit").models
    return [protocol.expand_runs([{"model": entry.get("model", ["baseline"])}, entry]) for entry in entries]


def plan_audit_runs(config: ExperimentConfig) -> list[Run]:
    config.check_single_test_set("The audit")
    runs = [run for check in _plan_checks(config) for run in (check.candidate, check.reference)]
    runs += [run for configs in _list_rival_grids(config) for run in grid_search.build_validation_runs(configs, 1)]
    return list(dict.fromkeys(runs))


def run_audit(config: ExperimentConfig, runner: Runner) -> AuditResult:
    runs, planned_checks = plan_audit_runs(config), _plan_checks(config)
    dataset = runner.dataset_cache.get_dataset(runs[0].settings)
    if not dataset.summary.feature_count:
        raise NotApplicableError(
            f"The audit is about s_ui, which needs item features, and this data has none. Give {cite('features')}."
        )
    results = runner.run(runs, with_user_sums=[run for run in runs if not run.validation_folds])
    tuned_rivals = []
    for configs in _list_rival_grids(config):
        validated = [results[run] for run in grid_search.build_validation_runs(configs, 1)]
        tuned_rivals.append(Run(grid_search.select_best_result(validated, "rmse").run.settings))
    results |= runner.run(tuned_rivals, with_user_sums=tuned_rivals)
    # kNNContent under the holdout rule, with and without s_ui.
    main_check = [check for check in planned_checks if check.kind == "omega"][-1]
    for rival in tuned_rivals:
        label = f"against tuned {registry.get_model_label(rival.settings.model.name)}"
        planned_checks.append(_PlannedCheck("tuned", label, main_check.candidate, rival))
    paper = read_config("paper").study
    assert paper
    min_gain_percent = paper.least_gain_percent
    checks = [
        AuditCheck(kind, label, compare_results(results[candidate], results[reference], "rmse", 1, min_gain_percent))
        for kind, label, candidate, reference in planned_checks
    ]
    checks += _check_strata(results[main_check.candidate], results[main_check.reference], min_gain_percent)
    distances = _measure_distances(checks, index_published_entries(paper)) if is_official(paper, dataset) else {}
    return AuditResult(checks, list(results.values()), distances)


def _check_strata(candidate: RunResult, reference: RunResult, min_gain_percent: float) -> list[AuditCheck]:
    checks = []
    for kind, names in _STRATUM_LABELS.items():
        for stratum_index, name in enumerate(names):
            candidate_sums = candidate.get_user_sums("rmse", (kind, stratum_index))
            reference_sums = reference.get_user_sums("rmse", (kind, stratum_index))
            if candidate_sums and reference_sums:
                effect = estimate_effect(candidate_sums, reference_sums, "rmse", 1, min_gain_percent)
                checks.append(AuditCheck(kind, name, PairedComparison(candidate, reference, effect)))
    return checks


def _measure_distances(checks: list[AuditCheck], published: dict[tuple[Any, ...], PublishedResult]) -> dict[str, float]:
    distances: dict[str, list[float]] = {}
    for check in checks:
        result = check.comparison.candidate
        as_published = grid.replace_model_params(result.run.settings, omega="paper")
        entry = published.get(get_method_key(as_published))
        if entry and check.kind in ("omega", "leak") and not (result.error or result.diverged):
            distances.setdefault(check.label, []).append(abs(result.row["rmse"] - entry.metric_values["rmse"]))
    return {label: sum(values) / len(values) for label, values in distances.items()}

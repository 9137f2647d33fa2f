"""Running a study: its experiments, its claims and, on the paper's data, its published values."""

from dataclasses import dataclass, replace
from typing import Any

from recsys_core.config import grid
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.study import AS_PRINTED, Claim, MethodVariant, PublishedResult, Study, StudyExperiment
from recsys_core.errors import SettingsError
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import ResultRow, RunResult
from recsys_core.evaluation.runner import Runner
from recsys_core.studies import published, tuned_rivals
from recsys_core.studies.claims import ClaimResult, evaluate_claims
from recsys_core.studies.plan import StudyPlan, apply_variant, apply_variant_to_pair
from recsys_core.studies.provenance import DatasetProvenance
from recsys_core.studies.published import PublishedComparison


@dataclass(frozen=True)
class VariantResult:
    """The verdicts and the published values under one variant. `variant` is None for the paper as printed."""

    variant: MethodVariant | None
    claims: list[ClaimResult]
    published_comparisons: list[PublishedComparison]
    # For each run of a side-by-side experiment, its result under this variant. Empty for a variant without a label.
    results: dict[Run, RunResult]

    @property
    def match_count(self) -> int:
        return sum(comparison.is_match for comparison in self.published_comparisons)

    @property
    def scored_comparisons(self) -> list[PublishedComparison]:
        """`published_comparisons` without those of quoted models, which are not run."""
        return [comparison for comparison in self.published_comparisons if comparison.result]


@dataclass(frozen=True)
class StudyResult:
    study: Study
    provenances: list[DatasetProvenance]
    experiments: list[tuple[StudyExperiment, list[RunResult]]]
    primary: VariantResult
    variants: list[VariantResult]
    # By dataset, the results of the model that the study sets beside the published ones.
    additional_model_results: dict[str | None, list[RunResult]]
    # By dataset, the results of the `published` entries that have no metrics.
    unpublished_results: dict[str | None, list[tuple[PublishedResult, RunResult]]]
    scatter_points: list[dict[str, Any]]
    results: list[RunResult]
    # The published values of the runs without features, measured on the paper's exact items.
    exact_item_comparisons: list[PublishedComparison]

    @property
    def labelled_variants(self) -> dict[str, VariantResult]:
        """The paper as printed, and each variant that has a label."""
        labelled = {result.variant.label: result for result in self.variants if result.variant and result.variant.label}
        return {AS_PRINTED: self.primary} | labelled

    @property
    def primary_rows(self) -> list[ResultRow]:
        """The rows of the experiments and of the claims."""
        results = [result for _, experiment_results in self.experiments for result in experiment_results]
        results += [comparison.candidate for claim in self.primary.claims for comparison in claim.comparisons]
        return [result.row for result in results]


def restrict_to_tables(config: ExperimentConfig, paper: ExperimentConfig) -> ExperimentConfig:
    """`config` with a study of only the experiments marked `compare`, from its own study or else from `paper`'s."""
    study = config.study
    if study is None:
        assert paper.study
        study = paper.study.with_overrides(config.get_model_sweep())
    experiments = [experiment for experiment in study.experiments if experiment.compare] or study.experiments
    if not experiments:
        raise SettingsError("This config's study has no experiments. Judge its claims with `ursim reproduce`.")
    experiments = [experiment.model_copy(update={"data": None}) for experiment in experiments]
    experiments[-1] = experiments[-1].model_copy(update={"runs": config.add_popularity_baseline(experiments[-1].runs)})
    tables_study = Study(title=study.title, metric=study.metric, experiments=experiments)
    if study.official and any(experiment.side_by_side for experiment in experiments):
        published_parts = {name: getattr(study, name) for name in ("published", "tolerance", "decimals", "source")}
        published_parts["official"] = study.official.model_copy(update={"items_file": None})
        published_parts["readings"] = [variant for variant in study.readings if variant.label]
        tables_study = tables_study.model_copy(update=published_parts)
    return replace(config, study=tables_study)


def _list_side_by_side_runs(plan: StudyPlan, variant: MethodVariant | None) -> list[Run]:
    if variant and not variant.label:
        return []
    return [run for experiment, runs in plan.experiments if experiment.side_by_side for run in runs]


def list_study_runs(plan: StudyPlan, provenances: list[DatasetProvenance]) -> list[Run]:
    published_runs = [run for provenance in provenances for _, run in published.list_published_runs(plan, provenance)]
    runs = list(plan.primary_runs)
    for variant in plan.study.readings:
        runs += plan.list_claim_runs(variant) + [apply_variant(variant, run) for run in published_runs]
        runs += [apply_variant(variant, run) for run in _list_side_by_side_runs(plan, variant)]
    for claim, rival in _list_tuned_rivals(plan):
        runs += tuned_rivals.list_validation_runs(rival, claim.tune)
    runs += [run for provenance in provenances for _, run in published.list_exact_item_runs(plan, provenance)]
    runs = list(dict.fromkeys(runs))
    grid.check_size(len(runs))
    return runs


def _list_tuned_rivals(plan: StudyPlan) -> list[tuple[Claim, Run]]:
    tuned_pairs = [(claim, pair) for claim, _, pairs in plan.claims if claim.tune for pair in pairs]
    return [
        (claim, apply_variant_to_pair(variant, pair)[1])
        for variant in (None, *plan.study.readings)
        for claim, pair in tuned_pairs
    ]


def run_study(plan: StudyPlan, provenances: list[DatasetProvenance], runner: Runner) -> StudyResult:
    study = plan.study
    claim_runs = [run for variant in (None, *study.readings) for run in plan.list_claim_runs(variant)]
    results = runner.run(list_study_runs(plan, provenances), with_user_sums=claim_runs)
    tuned = {
        (id(claim), rival): tuned_rivals.evaluate_tuned_rival(rival, claim.tune, study.metric, runner, results)
        for claim, rival in _list_tuned_rivals(plan)
    }
    compared = [*(results[run] for run in set(claim_runs)), *tuned.values()]
    _align_users([result for result in compared if len(result.run.predefined_splits) > 1], runner.dataset_cache)

    def build_variant_result(variant: MethodVariant | None) -> VariantResult:
        comparisons = [
            comparison
            for provenance in provenances
            for comparison in published.compare_with_published(plan, provenance, variant, results)
        ]
        side_by_side = {run: results[apply_variant(variant, run)] for run in _list_side_by_side_runs(plan, variant)}
        claims = evaluate_claims(plan, provenances, variant, results, tuned)
        return VariantResult(variant, claims, comparisons, side_by_side)

    scatter_points = []
    if study.scatter:
        from recsys_core.studies.sui.profile_analysis import compute_scatter_points

        scatter_run = plan.expand_runs([study.scatter.run], provenances[0].name)[0]
        scatter_points = compute_scatter_points(runner, scatter_run.settings)
    experiments = [(experiment, [results[run] for run in runs]) for experiment, runs in plan.experiments]
    additional_results = {
        provenance.name: [results[run] for run in plan.list_additional_model_runs(provenance.name) if run in results]
        for provenance in provenances
    }
    unpublished_results = {
        provenance.name: [
            (entry, results[run])
            for entry, run in published.list_published_runs(plan, provenance)
            if not entry.metric_values
        ]
        for provenance in provenances
    }
    exact_item_comparisons = [
        comparison
        for provenance in provenances
        for comparison in published.compare_on_exact_items(plan, provenance, results, runner.dataset_cache)
    ]
    return StudyResult(
        study,
        provenances,
        experiments,
        primary=build_variant_result(None),
        variants=list(map(build_variant_result, study.readings)),
        additional_model_results=additional_results,
        unpublished_results=unpublished_results,
        scatter_points=scatter_points,
        results=list(results.values()),
        exact_item_comparisons=exact_item_comparisons,
    )


def _align_users(results: list[RunResult], dataset_cache: DatasetCache) -> None:
    """Gives each user one index in all of a run's predefined splits, whose files number them independently."""
    by_splits: dict[object, list[RunResult]] = {}
    for result in results:
        by_splits.setdefault(result.run.predefined_splits, []).append(result)
    for group in by_splits.values():
        index_by_id: dict[str, int] = {}
        user_indices = []
        for fit in group[0].run.list_fits():
            user_ids = dataset_cache.get_dataset(fit.settings).load().user_ids
            user_indices.append([index_by_id.setdefault(user_id, len(index_by_id)) for user_id in user_ids])
        for result in group:
            result.align_users(user_indices, len(index_by_id))

"""From a study to the runs that its experiments, claims and variants need."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from recsys_core.compute.messages import log_info
from recsys_core.config import grid
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.study import Claim, MethodVariant, Study, StudyExperiment
from recsys_core.config.sweeps import Sweep, drop_settings
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import SettingsError, cite, quote_value
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run
from recsys_core.studies.published_splits import ResolvedSplits, locate_datasets

# The default `repeats` is _RATINGS_OVER_ALL_REPEATS / the rating count, within these bounds: smaller data has more
# variance between random splits, and a lower cost for each.
_MIN_REPEATS, _MAX_REPEATS = 5, 20
_RATINGS_OVER_ALL_REPEATS = 1_000_000
_MAX_RATINGS_TO_REPEAT = 2_000_000

RunPair = tuple[Run, Run]


@dataclass(frozen=True)
class StudyPlan:
    config: ExperimentConfig
    study: Study
    # The study's datasets that were located. If it is empty, every section runs on the config's data.
    resolved_splits: dict[str, ResolvedSplits] = field(default_factory=dict)

    def has_dataset(self, dataset_name: str | None) -> bool:
        return not self.resolved_splits or dataset_name in self.resolved_splits

    def get_splits(self, dataset_name: str | None) -> ResolvedSplits:
        return self.resolved_splits[dataset_name] if self.resolved_splits and dataset_name else ResolvedSplits()

    def expand_runs(self, selectors: list[Sweep], dataset_name: str | None) -> list[Run]:
        splits = self.get_splits(dataset_name).predefined_splits
        file_settings = {name: [value] for name, value in splits[0]} if splits else {}
        entries = [self.config.apply_model_entry(selector) | file_settings for selector in selectors]
        configs = self.config.expand_runs(entries)
        return [Run(settings, is_reseeded=bool(self.study.claims), predefined_splits=splits) for settings in configs]

    def list_additional_model_runs(self, dataset_name: str | None) -> list[Run]:
        is_variant = self.study.get_base_name(dataset_name) != dataset_name
        return (
            self._expand_cutoffs([self.study.newcomer], dataset_name) if self.study.newcomer and not is_variant else []
        )

    def _expand_cutoffs(self, selectors: list[Sweep], dataset_name: str | None) -> list[Run]:
        """The runs of `selectors` at each published cutoff. Runs that differ only in their cutoff share one fit."""
        cutoffs = self.study.list_cutoffs(dataset_name)
        default_sweep: Sweep = {"top_n": [*cutoffs]} if cutoffs else {}
        return self.expand_runs(
            [selector | drop_settings(default_sweep, selector) for selector in selectors], dataset_name
        )

    @cached_property
    def experiments(self) -> list[tuple[StudyExperiment, list[Run]]]:
        experiments = []
        for experiment in self.study.experiments:
            if self.has_dataset(experiment.data):
                is_timed = bool(experiment.plot and "predictions_per_second" in experiment.plot.y)
                runs = self._expand_cutoffs(experiment.runs, experiment.data)
                runs = [replace(run, measures_throughput=is_timed) for run in runs]
                if not experiment.plot:
                    runs += self.list_additional_model_runs(experiment.data)
                experiments.append((experiment, list(dict.fromkeys(runs))))
        return experiments

    @cached_property
    def claims(self) -> list[tuple[Claim, list[Run], list[RunPair]]]:
        """Each claim, with its candidate runs and its pairs of a candidate and a reference run."""
        if self.study.claims:
            self.config.check_single_protocol("Judging claims")
        return [(claim, *self._expand_claim(claim)) for claim in self.study.claims if self.has_dataset(claim.data)]

    def _expand_claim(self, claim: Claim) -> tuple[list[Run], list[RunPair]]:
        grid.check_size(grid.count_points(claim.for_each))
        grid.check_size(grid.count_points(claim.tune))
        selector_groups = [(claim.better, claim.worse)]
        if claim.paired:
            selector_groups = [([candidate], [reference]) for candidate, reference in zip(claim.better, claim.worse)]
        candidates, pairs = [], []
        for point in grid.list_points(claim.for_each):
            point_sweep: Sweep = {name: [value] for name, value in point.items()}
            for better_selectors, worse_selectors in selector_groups:
                better = self.expand_runs([point_sweep | selector for selector in better_selectors], claim.data)
                worse_sweeps = [point_sweep | selector for selector in worse_selectors]
                worse = self.expand_runs(worse_sweeps, claim.data) if claim.worse else []
                candidates += better
                pairs += [(candidate, reference) for candidate in better for reference in worse]
                grid.check_size(len(pairs) + len(candidates))
        protocol = DataSettings, ("split", "folds", "repeats", "seed")
        for candidate, reference in pairs:
            is_comparable = candidate.settings.select_values(*protocol) == reference.settings.select_values(*protocol)
            if candidate == reference or not is_comparable:
                problem = "a run with itself" if candidate == reference else "runs on different data, splits or seeds"
                raise SettingsError(f"With these settings, the claim {quote_value(claim.text)} compares {problem}.")
        return list(dict.fromkeys(candidates)), list(dict.fromkeys(pairs))

    def list_claim_runs(self, variant: MethodVariant | None) -> list[Run]:
        runs = []
        for claim, better, pairs in self.claims:
            runs += [run for pair in pairs for run in apply_variant_to_pair(variant, pair)]
            runs += [apply_variant(variant, run) for run in better] if claim.quoted else []
        return runs

    @cached_property
    def primary_runs(self) -> list[Run]:
        experiment_runs = [run for _, runs in self.experiments for run in runs]
        return list(dict.fromkeys(experiment_runs + self.list_claim_runs(None)))


def apply_variant(variant: MethodVariant | None, run: Run, fixed_names: frozenset[str] = frozenset()) -> Run:
    """`run` with the variant's settings, except those in `fixed_names`."""
    if variant is None or not run.settings.model.is_trainable:
        return run
    changes = {name: values[0] for name, values in variant.settings.items() if name not in fixed_names}
    return replace(run, settings=grid.replace_model_params(run.settings, **changes))


def apply_variant_to_pair(variant: MethodVariant | None, pair: RunPair) -> RunPair:
    """The settings in which the two runs differ define the claim, so the variant does not change them."""
    if variant is None:
        return pair
    candidate, reference = (run.settings.model.get_params() for run in pair)
    fixed_names = frozenset(name for name in candidate.keys() & reference.keys() if candidate[name] != reference[name])
    return apply_variant(variant, pair[0], fixed_names), apply_variant(variant, pair[1], fixed_names)


def plan_study(config: ExperimentConfig, study: Study, dataset_cache: DatasetCache) -> StudyPlan:
    resolved_splits = locate_datasets(config, study.datasets, dataset_cache)
    if not (resolved_splits or config.settings.test):
        config = replace(config, values=study.other_data | config.values)
    plan = StudyPlan(config, study, resolved_splits)
    dataset_cache.register_runs(run.settings for run in plan.primary_runs)
    if not _can_repeat_splits(plan):
        return plan
    rating_count = dataset_cache.get_dataset(plan.primary_runs[0].settings).summary.preprocessed.ratings
    if rating_count > _MAX_RATINGS_TO_REPEAT:
        return plan
    repeats = min(max(round(_RATINGS_OVER_ALL_REPEATS / rating_count), _MIN_REPEATS), _MAX_REPEATS)
    log_info(f"The data is small, so the claims are judged on {repeats} random splits. {cite('repeats')} changes that.")
    return replace(plan, config=config.with_defaults(repeats=repeats))


def _can_repeat_splits(plan: StudyPlan) -> bool:
    # A config's models may have been tuned on the first split's training ratings, which other splits would test on.
    if not plan.claims or plan.config.models or "repeats" in plan.config.values:
        return False
    return all(
        not settings.test
        and settings.splitter.is_stochastic
        and settings.splitter.fold_count == 1
        and settings.model.is_trainable
        for settings in (run.settings for run in plan.primary_runs)
    )

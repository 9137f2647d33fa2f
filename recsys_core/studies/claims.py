"""The paired comparisons behind each of a study's claims, and their joint verdict."""

from dataclasses import dataclass
from typing import Literal

from recsys_core.config.study import Claim, MethodVariant
from recsys_core.evaluation.comparisons import PairedComparison, compare_results
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import RunResult
from recsys_core.evaluation.statistics import EffectEstimate, Verdict, combine_verdicts, is_borderline
from recsys_core.studies import published
from recsys_core.studies.plan import StudyPlan, apply_variant, apply_variant_to_pair
from recsys_core.studies.provenance import DatasetProvenance


@dataclass(frozen=True)
class ClaimResult:
    claim: Claim
    comparisons: list[PairedComparison]

    @property
    def _effects(self) -> list[EffectEstimate | None]:
        return [comparison.effect for comparison in self.comparisons if not comparison.diverged]

    @property
    def is_seed_sensitive(self) -> bool:
        """Whether another seed could change the verdict. Predefined splits do not depend on the seed."""
        has_predefined_splits = any(comparison.candidate.run.predefined_splits for comparison in self.comparisons)
        return not has_predefined_splits and is_borderline(self._effects)

    @property
    def verdict(self) -> Verdict | Literal["not tested"]:
        """A claim has no comparison if it is about quoted values, and they belong to other data."""
        if all(comparison.error and not comparison.diverged for comparison in self.comparisons):
            return "not tested"
        return combine_verdicts(self._effects)

    @property
    def weakest_comparison(self) -> PairedComparison | None:
        """Of the comparisons that decide the verdict, the one whose interval reaches lowest."""
        estimated = [(comparison.effect, comparison) for comparison in self.comparisons if comparison.effect]
        estimated.sort(key=lambda entry: (entry[0].verdict != self.verdict, entry[0].low))
        return estimated[0][1] if estimated else None


def evaluate_claims(
    plan: StudyPlan,
    provenances: list[DatasetProvenance],
    variant: MethodVariant | None,
    results: dict[Run, RunResult],
    tuned: dict[tuple[int, Run], RunResult],
) -> list[ClaimResult]:
    """`tuned` holds the tuned result of each rival, by the identity of its claim and its untuned run."""
    study, claim_results = plan.study, []
    official_names = {provenance.name for provenance in provenances if provenance.is_official}
    for claim, candidate_runs, pairs in plan.claims:
        compared_runs = [apply_variant_to_pair(variant, pair) for pair in pairs]
        result_pairs = [
            (results[candidate], tuned.get((id(claim), reference), results[reference]))
            for candidate, reference in compared_runs
        ]
        if claim.data in official_names:
            candidates = [results[apply_variant(variant, run)] for run in candidate_runs if claim.quoted]
            result_pairs += [
                (candidate, published.build_quoted_result(entry, candidate))
                for candidate in candidates
                for entry in study.get_quoted_results(claim)
            ]
        comparison_count = sum(not (candidate.diverged or reference.diverged) for candidate, reference in result_pairs)
        thresholds = study.least_gain_percent, claim.margin_percent
        comparisons = [compare_results(*pair, study.metric, comparison_count, *thresholds) for pair in result_pairs]
        claim_results.append(ClaimResult(claim, comparisons))
    return claim_results

"""Claims and paired tests, as tables with verdicts."""

from collections import Counter
from typing import Any

from recsys_core.config.study import Study
from recsys_core.errors import format_count
from recsys_core.evaluation.comparisons import PairedComparison
from recsys_core.evaluation.statistics import TOO_SMALL, EffectEstimate
from recsys_core.metrics.registry import get_metric
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import describe_run, find_varying_settings, format_metric_label
from recsys_core.reporting.protocol import describe_protocol
from recsys_core.studies.claims import ClaimResult

_VERDICT_COUNT_LABELS = {
    "holds": "for",
    TOO_SMALL: "too small",
    "does not hold": "against",
    "unclear": "unclear",
    "diverged": "diverged",
    "not run": "not run",
}


def describe_interval_method(comparisons: list[PairedComparison], metric: str) -> str:
    direction = "higher" if get_metric(metric).higher_is_better else "lower"
    definition = f"A gain is how much {direction} the {format_metric_label(metric)} is."
    splits = {comparison.candidate.row.get("splits", 1) for comparison in comparisons if comparison.effect}
    if splits <= {1}:
        return f"{definition} Its 95% interval covers the choice of users, on one split and with one seed."
    is_reseeded = all(comparison.candidate.run.is_reseeded for comparison in comparisons)
    covered = "users, splits and seeds" if is_reseeded else "users and splits"
    count = f", over {splits.pop()} splits" if len(splits) == 1 else ""
    return f"{definition} Its 95% interval covers the choice of {covered}{count}."


def format_effect_cells(effect: EffectEstimate | None) -> list[str]:
    if effect is None:
        return ["-"] * 4
    interval = f"{effect.low:+.4f} to {effect.high:+.4f}"
    return [f"{effect.candidate_value:.4f}", f"{effect.reference_value:.4f}", f"{effect.size:+.4f}", interval]


def get_verdict(comparison: PairedComparison) -> str:
    if comparison.diverged:
        return "diverged"
    if comparison.error:
        return "not run"
    return comparison.effect.verdict if comparison.effect else "unclear"


def describe_missing_effect(comparison: PairedComparison) -> str:
    """Why a comparison has no gain."""
    if comparison.error:
        return f"Not run. {comparison.error.get_storable_message()}"
    if comparison.diverged:
        return "omega diverged."
    return "" if comparison.effect else "Too few users were tested, or one side lacks this metric."


def build_effect_record(effect: EffectEstimate | None) -> dict[str, float]:
    if effect is None:
        return {}
    return {
        "error": effect.candidate_value,
        "other_error": effect.reference_value,
        "gain": effect.size,
        "low": effect.low,
        "high": effect.high,
    }


def label_compared_runs(claim_result: ClaimResult, required_names: tuple[str, ...] = ()) -> list[tuple[str, str]]:
    """For each comparison, its two runs, by the settings that tell the claim's runs apart."""
    pairs = [(comparison.candidate, comparison.reference) for comparison in claim_result.comparisons]
    rows = [result.row for pair in pairs for result in pair if not result.is_quoted]
    names = list(dict.fromkeys([*required_names, *find_varying_settings(rows)]))
    return [(describe_run(candidate.row, names), describe_run(reference.row, names)) for candidate, reference in pairs]


def build_claims_table(claims: list[ClaimResult], study: Study, data_label: str) -> ReportTable:
    rows, records, remarks = [], [], []
    for number, result in enumerate(claims, 1):
        counts = Counter(map(get_verdict, result.comparisons))
        count_text = ", ".join(f"{counts[key]} {label}" for key, label in _VERDICT_COUNT_LABELS.items() if counts[key])
        weakest = result.weakest_comparison
        effect = weakest.effect if weakest else None
        rows.append([str(number), result.claim.text, result.verdict, count_text, *format_effect_cells(effect)[2:]])
        record: dict[str, Any] = {"claim": result.claim.text, "verdict": result.verdict, "comparisons": count_text}
        record |= build_effect_record(effect)
        record["depends_on_the_seed"] = result.is_seed_sensitive
        record["data"] = result.comparisons[0].candidate.row["data"] if result.comparisons else data_label
        records.append(record)
        if weakest and result.verdict != "holds" and len(result.comparisons) > 1:
            candidate, reference = label_compared_runs(result)[result.comparisons.index(weakest)]
            remarks.append(f"Claim {number} is weakest for {candidate} against {reference}.")
    remarks += _describe_missing_effects(claims)
    header = ["No.", "Claim", "Verdict", "Comparisons", "Weakest gain", "95% interval"]
    notes = [_describe_verdict_rules(claims, study), *filter(None, [" ".join(remarks)])]
    return ReportTable("claims", "Do the claims hold?", header, rows, notes, records)


def format_claim_numbers(numbers: list[int]) -> str:
    return f"{'claims' if len(numbers) > 1 else 'claim'} {', '.join(map(str, numbers))}"


def _describe_missing_effects(claims: list[ClaimResult]) -> list[str]:
    """One sentence for each distinct cause, with the claims that it affects."""
    claims_by_problem: dict[str, list[int]] = {}
    for number, claim_result in enumerate(claims, 1):
        for problem in filter(None, map(describe_missing_effect, claim_result.comparisons)):
            claims_by_problem.setdefault(problem, []).append(number)
    return [
        f"In {format_count(len(numbers), 'comparison')} of {format_claim_numbers(sorted(set(numbers)))}: {problem}"
        for problem, numbers in claims_by_problem.items()
    ]


def _describe_verdict_rules(claims: list[ClaimResult], study: Study) -> str:
    comparisons = [comparison for claim_result in claims for comparison in claim_result.comparisons]
    sentences = [
        describe_interval_method(comparisons, study.metric),
        "It is widened for the number of comparisons in its claim.",
        "A claim holds if all its intervals lie above 0, and does not hold if any lies below.",
    ]
    if study.least_gain_percent:
        sentences.append(f"A gain under {study.least_gain_percent:g}% is too small to matter.")
    for number, claim_result in enumerate(claims, 1):
        if margin := claim_result.claim.margin_percent:
            sentences.append(f"For claim {number}, a gain of {margin:g}% takes the place of 0.")
        if search_grid := claim_result.claim.tune:
            names = ", ".join(search_grid)
            sentences.append(f"In claim {number}, the rival is tuned over {names} on a validation fold of each split.")
    if any(comparison.reference.is_quoted for comparison in comparisons):
        sentences.append("A quoted value counts as exact, so an interval against it is that of the measured side.")
    if not all(claim_result.comparisons for claim_result in claims):
        sentences.append("A claim about quoted values is tested only on their own data.")
    if any(comparison.diverged for comparison in comparisons):
        sentences.append("A comparison with a diverged run has no vote.")
    candidate_rows = [comparison.candidate.row for comparison in comparisons]
    if rules := {row["omega"] for row in candidate_rows if "omega" in row}:
        sentences.append(f"The rule for omega: {', '.join(sorted(rules))}.")
    return " ".join(sentences)


def build_comparisons_table(claims: list[ClaimResult], study: Study) -> ReportTable:
    rows, records, metric = [], [], format_metric_label(study.metric, study.top_n)
    for number, claim_result in enumerate(claims, 1):
        for comparison, models in zip(claim_result.comparisons, label_compared_runs(claim_result, ("similarity", "k"))):
            note = describe_missing_effect(comparison)
            rows.append([str(number), *models, *format_effect_cells(comparison.effect), get_verdict(comparison), note])
            records.append({"claim": number, **_build_comparison_record(comparison, *models), "note": note})
    headings = [f"Its {metric}", f"Other's {metric}", "Gain", "95% interval"]
    header = ["Claim", "Said to be better", "Than", *headings, "Verdict", "Note"]
    title = "The comparisons behind each claim"
    return ReportTable("comparisons", title, header, rows, [], records, detail=True).drop_empty_columns()


def _build_comparison_record(comparison: PairedComparison, model: str, reference: str) -> dict[str, Any]:
    values = dict.fromkeys(("error", "other_error", "gain", "low", "high")) | build_effect_record(comparison.effect)
    return {"model": model, "other": reference, **values, "verdict": get_verdict(comparison)}


def build_paired_tests_table(tests: list[PairedComparison], metric: str) -> ReportTable:
    labels = {"holds": "better", "does not hold": "worse"}
    names = find_varying_settings([result.row for test in tests for result in (test.candidate, test.reference)])
    rows, records = [], []
    for test in tests:
        models = describe_run(test.candidate.row, names), describe_run(test.reference.row, names)
        verdict = labels.get(get_verdict(test), get_verdict(test))
        rows.append([*models, *format_effect_cells(test.effect)[2:], verdict])
        records.append(
            _build_comparison_record(test, *models) | {"verdict": verdict, "users": "warm" if test.stratum else "all"}
        )
    header = ["Model", "Against", f"{format_metric_label(metric)} gain", "95% interval", "Verdict"]
    notes = [
        describe_protocol([test.candidate.row for test in tests]),
        f"{describe_interval_method(tests, metric)} It is not widened for the number of comparisons.",
    ]
    if any(test.stratum for test in tests):
        notes.append("Only warm users are compared, since the many cold users' fallbacks are not personalised.")
    return ReportTable("paired", "Paired tests", header, rows, notes, records)

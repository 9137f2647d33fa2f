"""A study's verdicts and published values under each variant of the method, which reports call a reading."""

from string import ascii_uppercase

from recsys_core.config.study import MethodVariant
from recsys_core.errors import format_count
from recsys_core.evaluation.statistics import TOO_SMALL
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import format_metric_label
from recsys_core.reporting.tables.published import describe_approximation, format_match_count, label_models
from recsys_core.studies.published import PublishedComparison
from recsys_core.studies.reproduction import StudyResult, VariantResult

_SHORT_VERDICTS: dict[str, str] = {TOO_SMALL: "too small", "does not hold": "fails"}


def _label_variants(study_result: StudyResult) -> dict[str, VariantResult]:
    """Each variant under its column heading. Those without a label get a letter."""
    labelled = {label.capitalize(): result for label, result in study_result.labelled_variants.items()}
    unlabelled = [result for result in study_result.variants if result.variant and not result.variant.label]
    return labelled | dict(zip(ascii_uppercase, unlabelled))


def describe_matches(study_result: StudyResult) -> list[str]:
    """A sentence on how many published values match under each labelled variant, or none if none was scored."""
    if not (scored_count := len(study_result.primary.scored_comparisons)):
        return []
    counts = [
        f"{result.match_count} with {label}" if result.variant else f"{result.match_count} {label}"
        for label, result in study_result.labelled_variants.items()
    ]
    return [f"Of {format_count(scored_count, 'published value')}, these match: {'; '.join(counts)}."]


def describe_variants(results: dict[str, VariantResult]) -> list[str]:
    """A definition of each variant in `results`, under its key."""
    return [f"{name}: {_describe_variant(result.variant)}" for name, result in results.items() if result.variant]


def _describe_variant(variant: MethodVariant) -> str:
    warning = " It was found by a search for the published values, so it is a lead and no reproduction."
    return f"{variant.text.rstrip('.')}.{warning if variant.found_by_search else ''}"


def describe_closer_variants(study_result: StudyResult) -> str:
    """A sentence for each unlabelled variant under which more values match than under any labelled one."""
    labelled_count = max(result.match_count for result in study_result.labelled_variants.values())
    sentences = []
    for name, result in _label_variants(study_result).items():
        if result.variant and result.match_count > labelled_count:
            caveat = ", which was found by search" if result.variant.found_by_search else ""
            sentences.append(f"Under reading {name}{caveat}, {format_match_count(result.published_comparisons)}.")
    return " ".join(sentences)


def build_variant_verdicts_table(study_result: StudyResult) -> ReportTable:
    """Each claim's verdict and weakest gain under each variant."""
    columns, rows, records = _label_variants(study_result), [], []
    for index in range(len(study_result.primary.claims)):
        cells = []
        for name, result in columns.items():
            verdict, weakest = result.claims[index].verdict, result.claims[index].weakest_comparison
            gain = weakest.effect.size if weakest and weakest.effect else None
            short_verdict = _SHORT_VERDICTS.get(verdict, verdict)
            cells.append(short_verdict if gain is None else f"{short_verdict} {gain:+.4f}")
            records.append({"claim": index + 1, "reading": name, "verdict": verdict, "gain": gain})
        rows.append([str(index + 1), *cells])
    notes = [
        "The paper leaves some points open, and each letter answers one of them in another way. A cell has the "
        "claim's verdict and its weakest gain; 'fails' is short for 'does not hold'.",
        *describe_variants(columns),
    ]
    title = "The verdicts under other readings"
    return ReportTable("readings", title, ["Claim", *columns], rows, notes, records, verdict_columns=tuple(columns))


def _format_measured(comparison: PublishedComparison) -> str:
    mark = "f " if comparison.fallback_fraction else "m " if comparison.is_match else ""
    return comparison.verdict if comparison.difference is None else f"{mark}{comparison.measured:.4f}"


def build_variant_metrics_table(study_result: StudyResult) -> ReportTable:
    """Each scored published value, and the measured one under each variant."""
    study, comparisons = study_result.study, study_result.primary.published_comparisons
    columns, rows, records = _label_variants(study_result), [], []
    for index, (model, comparison) in enumerate(zip(label_models(comparisons), comparisons)):
        if not comparison.result:
            continue
        metric, published = comparison.metric, comparison.published
        by_variant = {name: result.published_comparisons[index] for name, result in columns.items()}
        label = f"{model}, {format_metric_label(metric, study.top_n)}" + " ~" * comparison.is_approximate
        rows.append([label, f"{published:.{comparison.decimals}f}", *map(_format_measured, by_variant.values())])
        identity = {"data": comparison.provenance.label, "model": model, "metric": metric, "published": published}
        for name, outcome in by_variant.items():
            records.append(identity | {"reading": name, "measured": outcome.measured, "verdict": outcome.verdict})
    approximation = describe_approximation(comparisons, study)
    notes = [f"m marks a match, and f a match that rests on fallbacks. {approximation}".strip()]
    notes += [
        f"{name}: {format_match_count(result.published_comparisons)}. {_describe_variant(result.variant)}"
        for name, result in columns.items()
        if result.variant
    ]
    title = "The published values under other readings"
    return ReportTable("readings-figures", title, ["Model", "Published", *columns], rows, notes, records)

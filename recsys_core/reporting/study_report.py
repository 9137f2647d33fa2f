"""A study's report: the conclusion, then the evidence, and last the detail tables."""

from collections import Counter
from dataclasses import replace
from typing import cast

from recsys_core.config.study import AS_PRINTED
from recsys_core.errors import cite, format_count, render_message
from recsys_core.evaluation.results import ResultRow
from recsys_core.evaluation.statistics import TOO_SMALL
from recsys_core.reporting.document import Figure, Report, ReportTable, wrap_paragraph
from recsys_core.reporting.glossary import add_glossary_notes
from recsys_core.reporting.plots import curves, intervals
from recsys_core.reporting.protocol import describe_data, describe_protocol
from recsys_core.reporting.reports import build_experiment_tables
from recsys_core.reporting.tables import published as published_tables
from recsys_core.reporting.tables import side_by_side, variants, verdicts
from recsys_core.reporting.tables.listings import build_dataset_table
from recsys_core.studies.claims import ClaimResult
from recsys_core.studies.reproduction import StudyResult, VariantResult

_MAX_PRINTED_ROWS = 30
# The singular and the plural form of each verdict.
_VERDICT_WORDS = {
    "holds": ("holds", "hold"),
    TOO_SMALL: (TOO_SMALL, "hold, but are too small to matter"),
    "does not hold": ("does not hold", "do not hold"),
    "unclear": ("is unclear", "are unclear"),
    "not tested": ("is not tested", "are not tested"),
}


def build_study_report(study_result: StudyResult) -> Report:
    study = study_result.study
    has_summary = study.summary_only or len(study_result.labelled_variants) > 1
    experiment_tables, paper_plots = _build_experiment_parts(study_result)
    tables = [_build_dataset_table(study_result), *experiment_tables]
    if study_result.exact_item_comparisons:
        tables.append(published_tables.build_exact_items_table(study_result))
    published = None
    if study_result.primary.published_comparisons:
        # With a summary, the paper's own tables already show the published values.
        published = replace(published_tables.build_published_table(study_result), detail=has_summary)
    evidence = [published, *_build_variant_tables(study_result)]
    verdict_parts, comparison_tables = _build_verdict_parts(study_result)
    if has_summary:
        ordered = [*tables, *paper_plots, *verdict_parts, *evidence, *comparison_tables]
    else:
        ordered = [*verdict_parts, *paper_plots, *evidence, *tables, *comparison_tables]
    parts = add_glossary_notes(_add_protocol_note(part, study_result) for part in ordered if part)
    finding = _summarise_study(study_result)
    context = [*_describe_additional_models(published), *_describe_context(study_result)]
    if not has_summary:
        return Report(study.title, parts, finding, context)
    summary = side_by_side.build_summary_table(study_result)
    texts = [replace(summary, title=study.title).to_text(), "", *map(wrap_paragraph, [*context, finding])]
    return Report(study.title, [summary, *parts], finding, context, "\n".join(texts) if study.summary_only else None)


def _add_protocol_note(part: ReportTable | Figure, study_result: StudyResult) -> ReportTable | Figure:
    if isinstance(part, Figure) or any(text.startswith("Data: ") for text in part.notes):
        return part
    return replace(part, notes=[describe_protocol(study_result.primary_rows), *part.notes])


def _rename_for_variant[Part: (ReportTable, Figure)](part: Part, label: str, study_result: StudyResult) -> Part:
    if len(study_result.labelled_variants) == 1:
        return part
    suffix = "" if label == AS_PRINTED else f"-{label.replace(' ', '-')}"
    return replace(part, name=f"{part.name}{suffix}", title=f"{part.title} ({label})")


def _build_verdict_parts(study_result: StudyResult) -> tuple[list[ReportTable | Figure], list[ReportTable]]:
    """For the labelled variants: their tables of claims followed by their plots, and their tables of comparisons."""
    study, data_label = study_result.study, describe_data(study_result.primary_rows)
    claim_tables, plots, comparison_tables = [], [], []
    for label, result in study_result.labelled_variants.items():
        if result.claims:
            claim_table = verdicts.build_claims_table(result.claims, study, data_label)
            claim_tables.append(_rename_for_variant(claim_table, label, study_result))
            comparison_table = verdicts.build_comparisons_table(result.claims, study)
            comparison_tables.append(_rename_for_variant(comparison_table, label, study_result))
        published_plot = intervals.plot_published_comparisons(result.published_comparisons, study, data_label)
        claims_plot = intervals.plot_claims(result.claims, study, data_label)
        plots += [_rename_for_variant(plot, label, study_result) for plot in (published_plot, claims_plot) if plot]
    return [*claim_tables, *plots], comparison_tables


def _build_experiment_parts(study_result: StudyResult) -> tuple[list[ReportTable], list[Figure | None]]:
    study, tables, plots = study_result.study, [], []
    if scatter := study.scatter:
        data_label = describe_data(study_result.primary_rows)
        plots.append(curves.plot_scatter(scatter.name, scatter.title, study_result.scatter_points, data_label))
    for (experiment, _), table in zip(study_result.experiments, build_experiment_tables(study_result)):
        if experiment.plot:
            rows = cast("list[ResultRow]", table.records)
            plots.append(curves.plot_lines(experiment.name, experiment.title, rows, experiment.plot))
            table = replace(table, name=f"{experiment.name}-rows", title=f"{experiment.title}, as a table")
        is_long = bool(experiment.plot) and len(table.rows) > _MAX_PRINTED_ROWS
        is_in_published_table = bool(study.datasets and study_result.primary.published_comparisons)
        tables.append(replace(table, detail=is_long or is_in_published_table))
    return tables, plots


def _build_variant_tables(study_result: StudyResult) -> list[ReportTable]:
    tables = []
    if study_result.variants and study_result.primary.claims:
        tables.append(variants.build_variant_verdicts_table(study_result))
    if study_result.variants and study_result.primary.scored_comparisons:
        tables.append(variants.build_variant_metrics_table(study_result))
    return tables


def _build_dataset_table(study_result: StudyResult) -> ReportTable | None:
    official, provenance = study_result.study.official, study_result.provenances[0]
    if provenance.name:  # Published splits are not cleaned, so there is nothing to show.
        return None
    published_counts = official.counts if official and provenance.is_official else None
    return build_dataset_table(provenance.label, provenance.summary, published_counts)


def _summarise_study(study_result: StudyResult) -> str:
    if len(study_result.labelled_variants) == 1:
        return _summarise_variant(study_result.primary)
    findings = []
    for label, variant_result in study_result.labelled_variants.items():
        heading = f"With {label}" if variant_result.variant else label.capitalize()
        findings.append(f"{heading}: {_summarise_variant(variant_result)}")
    return " ".join(findings)


def _summarise_variant(variant_result: VariantResult) -> str:
    sentences = []
    if comparisons := variant_result.scored_comparisons:
        exact_count = sum(comparison.is_exact_match for comparison in comparisons)
        match_text = published_tables.format_match_count(comparisons).replace("values", "published values")
        sentences.append(f"{match_text}, {exact_count} to the last printed digit." if exact_count else f"{match_text}.")
    if claims := variant_result.claims:
        sentences.append(_summarise_claims(claims))
    return " ".join(sentences)


def _summarise_claims(claims: list[ClaimResult]) -> str:
    verdict_counts: Counter[str] = Counter(claim_result.verdict for claim_result in claims)
    if len(claims) == 1:
        return f"The claim {_VERDICT_WORDS[claims[0].verdict][0]}."
    if verdict_counts["holds"] == len(claims):
        return "Both claims hold." if len(claims) == 2 else f"All {len(claims)} claims hold."
    counts = [
        f"{verdict_counts[verdict]} {words[verdict_counts[verdict] > 1]}"
        for verdict, words in _VERDICT_WORDS.items()
        if verdict_counts[verdict]
    ]
    return f"Of {format_count(len(claims), 'claim')}, {'; '.join(counts)}."


def _describe_additional_models(published: ReportTable | None) -> list[str]:
    is_ahead_by_model: dict[str, list[bool]] = {}
    for record in published.records if published else ():
        if record["verdict"] in (published_tables.AHEAD, published_tables.BEHIND):
            is_ahead_by_model.setdefault(record["model"], []).append(record["verdict"] == published_tables.AHEAD)
    return [
        f"{model} is ahead of the best published value in {sum(outcomes)} of {format_count(len(outcomes), 'case')}."
        for model, outcomes in is_ahead_by_model.items()
    ]


def _describe_context(study_result: StudyResult) -> list[str]:
    """The paragraphs that qualify the study's finding."""
    study, dataset_names = study_result.study, {provenance.name for provenance in study_result.provenances}
    has_published_splits = None not in dataset_names
    # The note of a study with published splits describes them, so it would mislead on other data.
    texts = [study.note] if has_published_splits or not study.datasets else []
    for reason in filter(None, (provenance.mismatch_reason for provenance in study_result.provenances)):
        texts.append(f"No published value is scored: {reason}. The claims are judged on this data alone.")
    missing_titles = [dataset.title for dataset in study.datasets if dataset.name not in dataset_names]
    if has_published_splits and missing_titles:
        texts.append(f"Left out, for lack of their files: {', '.join(missing_titles)}.")
    texts.append(_describe_seed_sensitivity(study_result))
    if exact_comparisons := study_result.exact_item_comparisons:
        item_count = exact_comparisons[0].provenance.summary.preprocessed.items
        match_text = published_tables.format_match_count(exact_comparisons)
        texts.append(f"On the paper's exact {item_count:,} items, {match_text} for the models without features.")
    if study_result.variants and study_result.primary.claims and len(study_result.labelled_variants) == 1:
        texts.append(_describe_changed_verdicts(study_result))
    texts.append(variants.describe_closer_variants(study_result))
    return list(filter(None, texts))


def _describe_seed_sensitivity(study_result: StudyResult) -> str:
    by_claim = zip(*(result.claims for result in study_result.labelled_variants.values()))
    numbers = [number for number, claims in enumerate(by_claim, 1) if any(claim.is_seed_sensitive for claim in claims)]
    if not numbers:
        return ""
    return (
        f"For {verdicts.format_claim_numbers(numbers)}, an interval ends so near its threshold that another seed "
        f"could change the verdict. A higher {render_message(cite('repeats'))} makes that less likely."
    )


def _describe_changed_verdicts(study_result: StudyResult) -> str:
    by_claim = zip(*(result.claims for result in (study_result.primary, *study_result.variants)))
    numbers = [number for number, claims in enumerate(by_claim, 1) if len({claim.verdict for claim in claims}) > 1]
    outcome = f"the verdict changes for {verdicts.format_claim_numbers(numbers)}" if numbers else "no verdict changes"
    variant_count = format_count(len(study_result.variants), "other reading")
    return (
        f"These verdicts are for the method as printed. Under {variant_count} "
        f"of the points that the paper leaves open, {outcome}."
    )

"""Tables of published values beside the measured ones."""

from typing import Any

from recsys_core.config.study import PublishedResult, Study
from recsys_core.errors import format_count
from recsys_core.evaluation.results import ResultRow, RunResult
from recsys_core.metrics.registry import get_metric
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import describe_run, find_varying_settings, format_metric_label, format_model_label
from recsys_core.reporting.protocol import describe_edition, describe_protocol
from recsys_core.studies.provenance import DatasetProvenance
from recsys_core.studies.published import PublishedComparison
from recsys_core.studies.reproduction import StudyResult

# The verdicts of a model that is not in the paper.
AHEAD, BEHIND = "ahead of the best", "behind the best"
_UNPUBLISHED = "not published"


def label_models(comparisons: list[PublishedComparison]) -> list[str]:
    """A label for each comparison's model, from the settings that vary on its dataset."""
    rows_by_dataset: dict[str | None, list[ResultRow]] = {}
    for comparison in comparisons:
        if comparison.result:
            rows_by_dataset.setdefault(comparison.provenance.name, []).append(comparison.result.row)
    names = {
        dataset_name: [name for name in find_varying_settings(rows) if name not in ("top_n", "ties")]
        for dataset_name, rows in rows_by_dataset.items()
    }

    def label_model(comparison: PublishedComparison) -> str:
        if comparison.result is None:
            return str(comparison.entry.quoted)
        return describe_run(comparison.result.row, names[comparison.provenance.name])

    return [comparison.entry.label or label_model(comparison) for comparison in comparisons]


def format_match_count(comparisons: list[PublishedComparison]) -> str:
    measured = [comparison for comparison in comparisons if comparison.result]
    text = f"{sum(comparison.is_match for comparison in measured)} of {len(measured)} values match"
    if fallback_count := sum(comparison.fallback_fraction is not None for comparison in measured):
        text += f" ({fallback_count} of them resting on fallbacks)"
    return text


def build_published_table(study_result: StudyResult) -> ReportTable:
    study, comparisons = study_result.study, study_result.primary.published_comparisons
    records = []
    for provenance in filter(lambda provenance: provenance.is_official, study_result.provenances):
        on_dataset = [comparison for comparison in comparisons if comparison.provenance is provenance]
        for name, comparison in zip(label_models(on_dataset), on_dataset):
            records.append(_build_record(name, comparison, study))
        for entry, result in study_result.unpublished_results[provenance.name]:
            records += _build_unpublished_records(entry, result, provenance, study)
        for result in study_result.additional_model_results[provenance.name]:
            records += _build_additional_model_records(result, provenance, study)
    sources = list(dict.fromkeys(record["source"] for record in records if record["source"]))

    def format_row(record: dict[str, Any]) -> list[str]:
        styles = {"published": f".{record['decimals']}f", "measured": ".4f", "gap": "+z.4f"}
        values = ["-" if record[name] is None else format(record[name], style) for name, style in styles.items()]
        source = f"[{sources.index(record['source']) + 1}]" if record["source"] else ""
        data = record["data"] if len(study_result.provenances) > 1 else ""
        model = record["model"] + " ~" * record["approximate"]
        return [data, model, format_metric_label(record["metric"], record["top_n"]), *values, record["verdict"], source]

    header = ["Data", "Model", "Metric", "Published", "Measured", "Gap", "Verdict", "Source"]
    notes = _build_notes(comparisons, study, has_additional_model=any(study_result.additional_model_results.values()))
    notes += _describe_entry_notes(study_result)
    notes += filter(None, [" ".join(f"[{index}] {source}." for index, source in enumerate(sources, 1))])
    best = frozenset((index, header.index(name.capitalize())) for index, name in _find_best_cells(records))
    title, rows = "Published beside measured", list(map(format_row, records))
    return ReportTable("published", title, header, rows, notes, records, best=best).drop_empty_columns()


def _build_record(name: str, comparison: PublishedComparison, study: Study) -> dict[str, Any]:
    return {
        "data": comparison.provenance.label,
        "model": name,
        "metric": comparison.metric,
        "top_n": comparison.top_n,
        "published": comparison.published,
        "measured": comparison.measured,
        "gap": comparison.difference,
        "verdict": comparison.verdict,
        "approximate": comparison.is_approximate,
        "decimals": comparison.decimals,
        "source": comparison.entry.source or study.source,
    }


def _collect_published_values(result: RunResult, provenance: DatasetProvenance, study: Study) -> dict[str, list[float]]:
    """By metric, the values that are published at the cutoff of `result`, for its dataset or a variant of it."""
    values_by_metric: dict[str, list[float]] = {}
    entries = [entry for entry in study.list_related_entries(provenance.name) if entry.metric_values]
    for entry in entries:
        if study.get_cutoff(entry) in (None, result.run.settings.top_n):
            for metric, value in entry.metric_values.items():
                values_by_metric.setdefault(metric, []).append(value)
    return values_by_metric if entries else {study.metric: []}


def _build_measured_record(
    name: str, metric: str, result: RunResult, provenance: DatasetProvenance, study: Study
) -> dict[str, Any]:
    """The record of a value that has no published counterpart."""
    measured = result.row.get(metric)
    return {
        "data": provenance.label,
        "model": name,
        "metric": metric,
        "top_n": result.run.settings.top_n if get_metric(metric).requires_rankings else None,
        "published": None,
        "measured": measured,
        "gap": None,
        "verdict": "not run" if measured is None else _UNPUBLISHED,
        "approximate": False,
        "decimals": study.decimals,
        "source": "",
    }


def _build_unpublished_records(
    entry: PublishedResult, result: RunResult, provenance: DatasetProvenance, study: Study
) -> list[dict[str, Any]]:
    name, metrics = entry.label or format_model_label(result.row), _collect_published_values(result, provenance, study)
    return [_build_measured_record(name, metric, result, provenance, study) for metric in metrics]


def _build_additional_model_records(
    result: RunResult, provenance: DatasetProvenance, study: Study
) -> list[dict[str, Any]]:
    records = []
    for metric, published in _collect_published_values(result, provenance, study).items():
        record = _build_measured_record(f"{format_model_label(result.row)} (new)", metric, result, provenance, study)
        higher_is_better = get_metric(metric).higher_is_better
        if record["measured"] is not None and published:
            record["gap"] = record["measured"] - (max if higher_is_better else min)(published)
            record["verdict"] = AHEAD if (record["gap"] > 0) == higher_is_better else BEHIND
        elif record["measured"] is not None:
            record["verdict"] = "none quoted"
        records.append(record)
    return records


def _find_best_cells(records: list[dict[str, Any]]) -> list[tuple[int, str]]:
    """For each data and metric, the row and column of the best value, whether published or measured."""
    groups: dict[tuple[str, str, int | None], list[tuple[float, int, str]]] = {}
    for index, record in enumerate(records):
        sign = -get_metric(record["metric"]).direction
        entries = [(sign * record[name], index, name) for name in ("published", "measured") if record[name] is not None]
        groups.setdefault((record["data"], record["metric"], record["top_n"]), []).extend(entries)
    contested = [entries for entries in groups.values() if len(entries) > 1]
    return [(index, name) for entries in contested for loss, index, name in entries if loss == min(entries)[0]]


def _describe_entry_notes(study_result: StudyResult) -> list[str]:
    """Each distinct note of a model, once, with the datasets on which it applies."""
    comparisons = study_result.primary.published_comparisons
    entries = [
        (name, comparison.entry, comparison.provenance)
        for name, comparison in zip(label_models(comparisons), comparisons)
    ]
    for provenance in study_result.provenances:
        unpublished = study_result.unpublished_results[provenance.name]
        entries += [(entry.label or format_model_label(result.row), entry, provenance) for entry, result in unpublished]
    labels_by_note: dict[tuple[str, str], dict[str, None]] = {}
    for name, entry, provenance in entries:
        if entry.note:
            labels_by_note.setdefault((name, entry.note), {})[provenance.label] = None
    return [f"{name} on {' and on '.join(labels)}: {note}" for (name, note), labels in labels_by_note.items()]


def _build_notes(comparisons: list[PublishedComparison], study: Study, has_additional_model: bool) -> list[str]:
    sentences = []
    if any(comparison.result for comparison in comparisons):
        match_text = format_match_count(comparisons)
        sentences.append(f"{match_text}, which means a gap of at most {study.tolerance:g} before rounding.")
    if diverged_count := sum(comparison.verdict == "diverged" for comparison in comparisons):
        sentences.append(f"{format_count(diverged_count, 'value')} cannot be compared, because the run diverged.")
    if not all(comparison.result for comparison in comparisons):
        sentences.append("A quoted model is not run here.")
    if has_additional_model:
        sentences.append("The new model is not in the paper, and its gap is to the best published value.")
    remarks = [" ".join(filter(None, [*sentences, describe_approximation(comparisons, study)]))]
    for name, comparison in zip(label_models(comparisons), comparisons):
        if fraction := comparison.fallback_fraction:
            remarks.append(
                f"The match of {name} rests on fallbacks: {fraction:.0%} of its predictions had no neighbour, or an "
                "unseen user or item. It says little about the method."
            )
    return list(dict.fromkeys(remarks))


def describe_approximation(comparisons: list[PublishedComparison], study: Study) -> str:
    approximate = [comparison for comparison in comparisons if comparison.is_approximate]
    if not (approximate and study.official):
        return ""
    actual, expected = approximate[0].provenance.summary.genome_edition, study.official.genome_edition
    return f"~ marks an approximate value: it uses {describe_edition(actual)}, and the paper the {expected} edition."


def build_exact_items_table(study_result: StudyResult) -> ReportTable:
    """The runs that need no features, on the paper's items and on those of the other tables."""
    comparisons, rows, records = study_result.exact_item_comparisons, [], []
    main_comparisons = study_result.primary.published_comparisons
    on_main_items = {(id(comparison.entry), comparison.metric): comparison for comparison in main_comparisons}
    for name, comparison in zip(label_models(comparisons), comparisons):
        main_comparison = on_main_items[id(comparison.entry), comparison.metric]
        values = ["-" if side.measured is None else f"{side.measured:.4f}" for side in (comparison, main_comparison)]
        published = f"{comparison.published:.{comparison.decimals}f}"
        rows.append([name, format_metric_label(comparison.metric), published, *values, comparison.verdict])
        record = _build_record(name, comparison, study_result.study)
        records.append(record | {"measured_on_main_items": main_comparison.measured})
    exact, main = comparisons[0].provenance.summary.preprocessed, study_result.provenances[0].summary.preprocessed
    header = ["Model", "Metric", "Published", f"On {exact.items:,} items", f"On {main.items:,} items", "Verdict"]
    notes = [
        describe_protocol([comparison.result.row for comparison in comparisons if comparison.result]),
        f"{exact.ratings:,} ratings, {exact.users:,} users and {exact.items:,} items are exactly the paper's counts. "
        f"On them, {format_match_count(comparisons)}.",
    ]
    title = "The models without features, on the paper's exact items"
    return ReportTable("exact-items", title, header, rows, notes, records)

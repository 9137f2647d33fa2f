"""Tables that set a study's published values beside those measured under each of its labelled variants."""

from collections.abc import Iterator
from typing import Any

from recsys_core.config.study import StudyExperiment
from recsys_core.evaluation.results import ResultRow, RunResult, RunStatus
from recsys_core.evaluation.statistics import TOO_SMALL
from recsys_core.metrics.registry import get_metric
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import find_varying_settings, format_metric_label, format_model_label
from recsys_core.reporting.protocol import describe_protocol
from recsys_core.reporting.tables import results as tables
from recsys_core.reporting.tables.notes import build_notes, describe_anomalies
from recsys_core.reporting.tables.published import describe_approximation
from recsys_core.reporting.tables.variants import describe_variants
from recsys_core.studies.claims import ClaimResult
from recsys_core.studies.published import PublishedComparison
from recsys_core.studies.reproduction import StudyResult

PUBLISHED, MEASURED = "published", "measured"
# The rows of one table line, by the value of the experiment's `across` setting.
type TableLine = dict[Any, ResultRow]


class _SideBySideValues:
    """An experiment's results, with a line for each source of values: the paper, and each variant."""

    def __init__(self, study_result: StudyResult, experiment: StudyExperiment, results: list[RunResult]) -> None:
        self.variants = study_result.labelled_variants
        self.rows = [result.row for result in results]
        self._runs = {id(result.row): result.run for result in results}
        self._comparisons: dict[int, list[PublishedComparison]] = {}  # By the `id` of the measured row.
        for variant_result in self.variants.values():
            for comparison in variant_result.published_comparisons:
                if comparison.result:
                    self._comparisons.setdefault(id(comparison.result.row), []).append(comparison)
        self._experiment = experiment
        self.varying_names = find_varying_settings(self.rows)

    def get_comparisons(self, row: ResultRow) -> list[PublishedComparison]:
        return self._comparisons.get(id(row), [])

    def get_row(self, source: str, primary_row: ResultRow) -> ResultRow | None:
        """The values that `source` has for the run of `primary_row`."""
        if source == PUBLISHED:
            entries = [comparison.entry for comparison in self.get_comparisons(primary_row)]
            if not entries:
                return None
            metrics = {"rmse": None, "mae": None, "seconds": entries[0].seconds} | entries[0].metric_values
            identity = {"model": primary_row["model"], "data": primary_row["data"], "status": RunStatus.OK}
            return ResultRow(identity | metrics)
        if source == MEASURED:
            return primary_row
        return self.variants[source].results[self._runs[id(primary_row)]].row

    def iter_sources(self, line: TableLine) -> Iterator[str]:
        """Variants that change none of the line's runs share one line."""
        if any(map(self.get_comparisons, line.values())):
            yield PUBLISHED
        differs = any(self.get_row(label, row) is not row for label in self.variants for row in line.values())
        yield from self.variants if differs else [MEASURED]

    def format_values(self, source: str, primary_row: ResultRow) -> dict[str, str]:
        row = self.get_row(source, primary_row)
        if row is None:
            return {}
        reference = tables.find_reference(primary_row, self.rows, self._experiment.reference, self.varying_names)
        reference_row = self.get_row(source, reference) if reference and reference is not primary_row else None
        texts = tables.format_metrics(row, reference_row)
        if source == PUBLISHED and row["seconds"]:
            texts["seconds"] = texts["seconds"].replace(".00", "", 1)
        if row["status"] == RunStatus.DIVERGED:
            texts |= {metric: f"d {texts[metric]}" for metric in ("rmse", "mae")}
        for metric in {comparison.metric for comparison in self.get_comparisons(row) if comparison.is_match}:
            texts[metric] = f"m {texts[metric]}"
        return texts


def build_side_by_side_table(
    study_result: StudyResult, experiment: StudyExperiment, results: list[RunResult]
) -> ReportTable:
    """The paper's own rows and columns. Each row has a line of published values and one for each variant."""
    grid = _SideBySideValues(study_result, experiment, results)
    across = experiment.across if experiment.across in grid.varying_names else None
    settings = [name for name in grid.varying_names if name != across]
    has_several_models = len({row["model"] for row in grid.rows}) > 1 or not settings
    labels = tables.get_metric_labels(grid.rows, study_result.study.metric, with_extras=not across)
    headings = tables.build_headings(grid.rows, labels, across)
    body: list[list[str]] = []
    group_starts, records = set(), {}
    for key, line in tables.group_lines(grid.rows, settings, across).items():
        group_starts.add(len(body))
        names = list(key[0 if has_several_models else 1 : len(settings) + 1])
        for source in grid.iter_sources(line):
            texts = {group: grid.format_values(source, row) for group, row in line.items()}
            values = [texts.get(group, {}).get(metric, "-") for group, metric in headings]
            measured = {}
            if source != PUBLISHED:
                measured = {group: grid.get_row(source, row) or ResultRow() for group, row in line.items()}
            comparisons = [comparison for row in measured.values() for comparison in grid.get_comparisons(row)]
            is_approximate = any(comparison.is_approximate for comparison in comparisons)
            remarks = describe_anomalies(measured, has_errors="rmse" in labels)
            body.append([*names, f"{source} ~" if is_approximate else source, *values, remarks])
            names = [""] * len(names)
            for row in measured.values():
                published = {f"published_{entry.metric}": entry.published for entry in grid.get_comparisons(row)}
                records[id(row)] = row | {"reading": source} | published
    measured_rows = list(records.values())
    notes = build_notes(measured_rows, settings)
    notes += [*_describe_marks(study_result, grid, measured_rows), *describe_variants(grid.variants)]
    metric = study_result.study.metric
    main_headings = [heading for (_, name), heading in headings.items() if name == metric]
    header = [*["Model"] * has_several_models, *settings, "Values", *headings.values(), "Note"]
    table = ReportTable(
        experiment.name,
        experiment.title,
        header,
        body,
        notes,
        [*measured_rows],
        optional_columns=[["Note"], *tables.list_optional_columns(headings, [], metric), main_headings],
        group_starts=frozenset(group_starts),
        verdict_columns=("Note",),
    )
    return table.drop_empty_columns()


def _describe_marks(study_result: StudyResult, grid: _SideBySideValues, measured_rows: list[ResultRow]) -> list[str]:
    comparisons = [comparison for row in grid.rows for comparison in grid.get_comparisons(row)]
    sentences = []
    if comparisons:
        sentences.append(f"m marks a value within {study_result.study.tolerance:g} of the published one.")
    if any(row["status"] == RunStatus.DIVERGED for row in measured_rows):
        sentences.append("d marks a run in which omega diverged.")
    if approximation := describe_approximation(comparisons, study_result.study):
        sentences.append(approximation)
    if any(comparison.entry.seconds for comparison in comparisons):
        sentences.append("Published times are from the authors' machine.")
    return [" ".join(sentences)] if sentences else []


def build_summary_table(study_result: StudyResult) -> ReportTable:
    """How many published values match, and each claim's verdict, under each labelled variant."""
    variants, primary, study = study_result.labelled_variants, study_result.primary, study_result.study
    rows = []
    scored = primary.scored_comparisons
    if scored:
        match_counts = [f"{result.match_count} of {len(scored)}" for result in variants.values()]
        rows.append(["Published values that match", *match_counts])
    ranked = [comparison for comparison in scored if comparison.metric == study.metric]
    ranked.sort(key=lambda comparison: comparison.published)
    if ranked:
        best = ranked[-1 if get_metric(study.metric).higher_is_better else 0]
        index = primary.published_comparisons.index(best)
        assert best.result
        model, metric = format_model_label(best.result.row), format_metric_label(study.metric, study.top_n)
        subject = f"{metric} of {model} (published: {best.published}){' ~' * best.is_approximate}"
        values = [variant_result.published_comparisons[index].measured for variant_result in variants.values()]
        rows.append([subject, *("-" if value is None else f"{value:.4f}" for value in values)])
    for index, claim_result in enumerate(primary.claims):
        verdicts = [_format_verdict(variant_result.claims[index]) for variant_result in variants.values()]
        rows.append([f"{index + 1}. {claim_result.claim.text}", *verdicts])
    notes = [f"{describe_protocol(study_result.primary_rows)} In brackets is the range of a claim's gains."]
    notes += filter(None, [*describe_variants(variants), describe_approximation(scored, study)])
    return ReportTable("summary", "Summary", ["Finding", *variants], rows, notes, verdict_columns=tuple(variants))


def _format_verdict(claim_result: ClaimResult) -> str:
    effects = [comparison.effect for comparison in claim_result.comparisons if comparison.effect]
    gains = [effect.size / effect.reference_value for effect in effects if effect.reference_value]
    verdict = "too small" if claim_result.verdict == TOO_SMALL else claim_result.verdict
    if not gains:
        return verdict
    extremes = dict.fromkeys(f"{gain:+z.1%}" for gain in (min(gains), max(gains)))
    return f"{verdict} ({' to '.join(extremes)})"

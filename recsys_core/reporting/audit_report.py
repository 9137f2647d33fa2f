"""The audit as one table with interpretations, and a conclusion for each model."""

from dataclasses import replace

from recsys_core.evaluation.statistics import TOO_SMALL
from recsys_core.models import registry
from recsys_core.reporting.document import Figure, Report, ReportTable
from recsys_core.reporting.glossary import add_glossary_notes
from recsys_core.reporting.labels import describe_run, find_varying_settings, format_model_label
from recsys_core.reporting.plots.intervals import EffectGroup, plot_effects
from recsys_core.reporting.protocol import describe_data, describe_protocol
from recsys_core.reporting.tables.results import build_results_table
from recsys_core.reporting.tables.verdicts import (
    build_effect_record,
    describe_interval_method,
    describe_missing_effect,
    format_effect_cells,
    get_verdict,
)
from recsys_core.studies.sui.audit import AuditCheck, AuditResult

_INTERPRETATIONS: dict[str, str] = {
    "holds": "s_ui lowers the error by {size}.",
    TOO_SMALL: "The gain of {size} is too small to matter.",
    "does not hold": "s_ui raises the error by {size}.",
    "unclear": "The difference may be chance.",
}
_CONTROLS = {"leak": "test ratings leaked", "shuffle": "features shuffled"}
# By kind and statistical verdict: the verdict and interpretation of a control, or of a comparison with another model.
_INTERPRETATIONS_BY_KIND: dict[tuple[str, str], tuple[str, str]] = {
    ("leak", "holds"): ("inflated", "Not a real gain: {size} with test ratings in the profiles."),
    ("shuffle", "holds"): (
        "control gains too",
        "Shuffled features gain {size}, so that part does not come from the features.",
    ),
    ("leak", TOO_SMALL): ("inflated", "Not a real gain: {size} with test ratings in the profiles."),
    ("shuffle", TOO_SMALL): ("too small to matter", "Shuffled features gain {size}."),
    ("shuffle", "unclear"): ("control passed", "Without real features the gain is gone."),
    ("shuffle", "does not hold"): ("control passed", "Shuffled features only do harm."),
    ("plain", "holds"): ("holds", "It is {size} ahead of the plain baseline."),
    ("plain", "does not hold"): ("does not hold", "The plain baseline is {size} ahead, with no features."),
    ("plain", "unclear"): ("unclear", "The plain baseline is {size} {side}, which may be chance."),
    ("tuned", "holds"): ("holds", "It stays {size} ahead of the tuned rival."),
    ("tuned", "does not hold"): ("does not hold", "The tuned rival is {size} ahead, with no features."),
    ("tuned", "unclear"): ("unclear", "Level with the tuned rival, which uses no features."),
}


def _format_gain(check: AuditCheck) -> str:
    effect = check.comparison.effect
    return f"{abs(effect.size) / (effect.reference_value or 1):.2%}" if effect else "-"


def _interpret_check(check: AuditCheck) -> tuple[str, str]:
    """The verdict and its interpretation."""
    comparison, verdict = check.comparison, get_verdict(check.comparison)
    if problem := describe_missing_effect(comparison):
        return verdict if comparison.diverged else "not tested", problem
    verdict, interpretation = _INTERPRETATIONS_BY_KIND.get((check.kind, verdict), (verdict, _INTERPRETATIONS[verdict]))
    row = comparison.candidate.row
    if (unseen_fraction := row["unseen_user"] / row["test_ratings"]) > 0.1:
        interpretation += f" {unseen_fraction:.0%} of the test ratings are by unseen users, who have no s_ui."
    side = "behind" if comparison.effect and comparison.effect.size > 0 else "ahead"
    return verdict, interpretation.format(size=_format_gain(check), side=side)


def _build_checks_table(audit: AuditResult, protocol: str) -> ReportTable:
    rows, records = [], []
    method = describe_interval_method([check.comparison for check in audit.checks], "rmse")
    notes = [protocol, f"{method} A check uses that split and the holdout rule for omega unless it names another."]
    for check in audit.checks:
        verdict, interpretation = _interpret_check(check)
        candidate, rival = check.comparison.candidate.row, check.comparison.reference.row
        effect = check.comparison.effect
        rows.append([check.label, format_model_label(candidate), *format_effect_cells(effect), verdict, interpretation])
        record = {"check": check.label, "model": candidate["model"], **build_effect_record(effect)}
        records.append(record | {"verdict": verdict, "reading": interpretation, "data": candidate["data"]})
        if check.kind == "tuned":
            rival_results = [result for result in audit.results if result.row["model"] == rival["model"]]
            validation_rows = [result.row for result in rival_results if result.run.validation_folds]
            best = describe_run(rival, find_varying_settings(validation_rows))
            notes.append(f"The best of {len(validation_rows)} settings on validation ratings: {best}.")
    notes.append("The other RMSE is the same model's without s_ui, or the rival's.")
    header = ["Check", "Model", "RMSE", "Other RMSE", "Gain", "95% interval", "Verdict", "Reading"]
    optional_columns = [["Other RMSE", "RMSE"], ["Reading"]]
    title = "How much of the gain survives?"
    return ReportTable("audit", title, header, rows, notes, records, optional_columns=optional_columns)


def _build_distances_table(audit: AuditResult, protocol: str) -> ReportTable:
    ordered = sorted(audit.distances.items(), key=lambda entry: entry[1])
    interpretation = f"Nearest to the published values: {ordered[0][0]}. Nearness is no proof of what the authors did."
    rows = [[label, f"{gap:.4f}"] for label, gap in ordered]
    title = "Distance from the published RMSE"
    return ReportTable("distances", title, ["Protocol", "Mean gap"], rows, [protocol, interpretation])


def _summarise_checks(checks: list[AuditCheck]) -> str:
    """The conclusion from `checks`, which are all of one model."""
    by_kind = {check.kind: check for check in checks}  # Of the omega rules, holdout is the last.
    model = registry.get_model_label(checks[0].comparison.candidate.row["model"])
    _, interpretation = _interpret_check(by_kind["omega"])
    text = f"For {model}, {interpretation[0].lower()}{interpretation[1:]}"
    if get_verdict(by_kind["shuffle"].comparison) in ("holds", TOO_SMALL):
        text += f" Shuffled features gain {_format_gain(by_kind['shuffle'])}."
    for check in checks:
        if check.kind == "plain" and check.comparison.effect and check.comparison.effect.size < 0:
            rule = check.comparison.candidate.row["omega"]
            text += f" Under the {rule} rule, the plain baseline is {_format_gain(check)} better."
    primary_checks = [check for check in checks if check.kind in ("omega", "time", "cold", "tuned")]
    if failed := [check.label for check in primary_checks if get_verdict(check.comparison) == "does not hold"]:
        text += f" It loses in these checks: {'; '.join(failed)}."
    return text


def _plot_checks(by_model: dict[str, list[AuditCheck]], data_label: str) -> Figure | None:
    groups, controls = [], []
    for checks in by_model.values():
        model, effects = format_model_label(checks[0].comparison.candidate.row), []
        for check in checks:
            if (effect := check.comparison.effect) and check.kind in _CONTROLS:
                controls.append((f"{model}, {_CONTROLS[check.kind]}", effect))
            elif effect:
                effects.append((check.label, effect))
        groups.append(EffectGroup(model, effects))
    groups.append(EffectGroup("Controls, whose gains are not real", controls, are_controls=True))
    note = "s_ui is how well an item's features fit a user's profile, and omega is its weight."
    title = "The gain in each check, with its 95% interval"
    return plot_effects("audit-plot", title, groups, "Gain in RMSE", data_label, note)


def build_audit_report(audit: AuditResult) -> Report:
    main_rows = [audit.checks[0].comparison.candidate.row]
    protocol = describe_protocol(main_rows)
    test_rows = [result.row for result in audit.results if not result.run.validation_folds]
    by_model: dict[str, list[AuditCheck]] = {}
    for check in audit.checks:
        by_model.setdefault(check.comparison.candidate.row["model"], []).append(check)
    parts = [
        _plot_checks(by_model, describe_data(main_rows)),
        _build_checks_table(audit, protocol),
        _build_distances_table(audit, protocol) if audit.distances else None,
        replace(build_results_table("runs", "Every run on test ratings", test_rows), detail=True),
    ]
    finding = " ".join(map(_summarise_checks, by_model.values()))
    return Report("Audit of the gain from s_ui", add_glossary_notes(part for part in parts if part), finding)

"""Runs a study and tests its claims: `reproduce` and `audit`."""

from dataclasses import replace

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.errors import SettingsError
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.runner import Runner
from recsys_core.metrics.registry import MetricSelector
from recsys_core.studies import published, reproduction
from recsys_core.studies.plan import plan_study
from recsys_core.studies.provenance import resolve_provenances
from recsys_core.workflows.base import Workflow, WorkflowResult


def build_reproduction_workflow(config: ExperimentConfig, dataset_cache: DatasetCache) -> Workflow:
    """Plans the experiments and claims of `config.study`, and logs whether published metrics will be compared."""
    from recsys_core.reporting.study_report import build_study_report

    study = config.study
    if study is None or not (study.experiments or study.claims):
        raise SettingsError("This config has no `study:` with experiments or claims. The preset `paper` shows one.")
    plan = plan_study(config.with_metric(MetricSelector(study.metric, study.top_n)), study, dataset_cache)
    if not plan.primary_runs:
        raise SettingsError("No experiment or claim of this study is about the data that was found.")
    provenances = resolve_provenances(plan, dataset_cache)
    for provenance in provenances:
        published.log_scoring_plan(plan, provenance)

    def evaluate(runner: Runner) -> WorkflowResult:
        study_result = reproduction.run_study(plan, provenances, runner)
        return WorkflowResult(build_study_report(study_result), study_result.results)

    return Workflow("reproduce", plan.config, dataset_cache, reproduction.list_study_runs(plan, provenances), evaluate)


def build_audit_workflow(config: ExperimentConfig, dataset_cache: DatasetCache) -> Workflow:
    """Plans the control runs that measure how much of the gain from s_ui is real."""
    from recsys_core.reporting.audit_report import build_audit_report
    from recsys_core.studies.sui import audit

    config = replace(config, study=None)

    def evaluate(runner: Runner) -> WorkflowResult:
        return WorkflowResult(build_audit_report(audit.run_audit(config, runner)), run_results=[])

    return Workflow("audit", config, dataset_cache, audit.plan_audit_runs(config), evaluate)

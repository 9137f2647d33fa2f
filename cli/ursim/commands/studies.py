"""The commands `reproduce` and `audit`."""

import click
from click.core import ParameterSource

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import ExecutionOptions
from recsys_core.datasets.options import DataSettings
from recsys_core.models.baseline.config import BiasConfig
from recsys_core.splitting.options import SplitSettings
from ursim import console
from ursim.execution import execute_workflow
from ursim.options import dry_run_option, force_option, make_command, select_model_settings


def _complete_study(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    from recsys_core.studies.catalogue import read_built_in_studies

    return [name for name in read_built_in_studies() if name.startswith(prefix)]


def _has_arguments() -> bool:
    """Whether the command line has anything but --format."""
    context = click.get_current_context()
    names = [str(parameter.name) for parameter in context.command.params if parameter.name != "format"]
    return any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in names)


@make_command(DataSettings, SplitSettings, select_model_settings("model", "external"), ExecutionOptions)
@click.argument("study", required=False, metavar="[STUDY|FILE]", shell_complete=_complete_study)
@dry_run_option
@force_option
def reproduce(config: ExperimentConfig, dry_run: bool, force: bool) -> None:
    """Run a paper's experiments and say whether its claims hold.

    Without arguments, it lists the studies. A study uses the paper's own data, downloading it if need be, unless
    you name other data. --dataset DIRECTORY may hold a copy of the published files.

    \b
    Example:
      ursim reproduce paper --dataset demo --repeats 1
    """
    if not _has_arguments():
        from recsys_core.reporting.tables.studies import build_studies_table

        console.print_table(config.settings.format, build_studies_table())
        return
    from recsys_core.workflows.reproduce import build_reproduction_workflow

    config = config if config.has_published_splits and not config.specifies_data else config.with_default_data()
    execute_workflow(build_reproduction_workflow, config, dry_run, force)


@make_command(DataSettings, SplitSettings, ("profile", "measure", "k"), BiasConfig.get_specs, ExecutionOptions)
@dry_run_option
@force_option
def audit(config: ExperimentConfig, dry_run: bool, force: bool) -> None:
    """Show how much of the gain from s_ui survives scrutiny.

    \b
    Example:
      ursim audit --dataset demo
    """
    from recsys_core.workflows.reproduce import build_audit_workflow

    execute_workflow(build_audit_workflow, config.with_default_data(), dry_run, force)


COMMANDS = reproduce, audit

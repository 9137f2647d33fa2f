"""Builds click options from the declared settings, and merges their values with `-c` into a config."""

import copy
import re
from collections.abc import Callable, Iterable
from typing import Any, cast

import click
from click.shell_completion import CompletionItem

from recsys_core.compute.threads import limit_threads
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.loading import build_config, list_presets
from recsys_core.config.run_config import ExecutionOptions, RankingSettings
from recsys_core.config.sweeps import find_model_defaults, get_built_in_specs
from recsys_core.datasets.archives import ARCHIVES
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import SettingsError, format_flag, format_truncated_list, quote_value
from recsys_core.models import registry
from recsys_core.parameters.fields import StrictModel, list_field_names
from recsys_core.parameters.plugin_code import PLUGIN_PREFIX
from recsys_core.parameters.spec import REQUIRED
from recsys_core.splitting.options import SplitSettings

# A settings class, setting names, or a function that returns the names lazily.
SettingNames = type[StrictModel] | Iterable[str] | Callable[[], Iterable[str]]

MODEL_SECTION = "Model (a list such as --k 10,20,40 is a sweep)"
SECTIONS: dict[str, type[StrictModel] | None] = {
    "Data": DataSettings,
    "Split": SplitSettings,
    MODEL_SECTION: None,
    "Top-N lists": RankingSettings,
    "Running": ExecutionOptions,
}
_SECTION_SUMMARIES = dict(zip(SECTIONS, ("reading files", "splits", "the models' settings", "lists", "how it runs")))
_OPTION_WIDTH = 26
_FILE_SETTINGS = (
    "negatives",
    "fold_in",
    "ratings",
    "events",
    "test",
    "features",
    "user_features",
    "titles",
    "keep_items",
    "predictions",
    "external",
)
_DIRECTORY_SETTINGS = ("data_dir", "results_dir")
_METAVARS = dict.fromkeys(_FILE_SETTINGS, "FILE") | dict.fromkeys(_DIRECTORY_SETTINGS, "DIRECTORY")
_METAVARS |= {
    "memory": "SIZE",
    "cache_size": "SIZE",
    "dataset": "NAME|PATH",
    "model": "NAME",
    "similarity": "NAME",
    "scale": "LOW..HIGH",
    "scheduler": "ADDRESS",
    "mirror": "URL",
    "missing": "CODE",
    "include_seen": "[TYPES]",
    "event_weights": "TYPE=X,...",
    "test_period": "LENGTH",
}
_TYPE_METAVARS = {bool: "[yes|no]", int: "N", float: "X"}
_FLAG_ALIASES = {"model": ["--models"], "top_n": ["-n"], "regularisation": ["--regularization"]}
_REPEATABLE = ("features", "dataset", "ratings", "events", "external")
# Repeating one of these, or a model's setting, extends its comma-separated list: --k 10 --k 20 is --k 10,20.
_COMMA_JOINED = ("seed", "top_n", "missing", "sheet", "feature_columns")
# Keys of `click.Context.meta`.
_UNKNOWN_OPTIONS_KEY = "ursim.unknown_options"
_HELP_ALL_KEY = "ursim.help_all"
# The name of the click parameter for `--set`.
SET_PARAMETER = "plugin_assignments"
# `--help` lists these settings, in this order. A command with at most `_MAX_SHORT_HELP_SETTINGS` lists them all.
_COMMON_SETTINGS = ("dataset", "ratings", "events", "features", "test", "model", "top_n", "split", "seed", "format")
_GENERAL_OPTIONS = ("force", "config", "help_all", "help")
_MAX_SHORT_HELP_SETTINGS = 6

LOADING_OPTIONS = ("threads", "memory", "data_dir", "cache_size", "mirror")
READING_OPTIONS = (
    "user_column",
    "item_column",
    "rating_column",
    "separator",
    "encoding",
    "decimal",
    "quotes",
    "sheet",
    "layout",
    "missing",
    "skip_broken_rows",
)
EVENT_READING_OPTIONS = (
    "time_column",
    "date_format",
    "time_unit",
    "session_column",
    "type_column",
    "event_weights",
    "guests",
    "item_separator",
)


def select_model_settings(*excluded: str) -> Callable[[], list[str]]:
    return lambda: [name for name in registry.collect_model_parameter_specs() if name not in excluded]


def _make_completer(names: list[str], completes_paths: bool) -> Callable[..., list[CompletionItem]]:
    def complete(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[CompletionItem]:
        head, comma, prefix = incomplete.rpartition(",")
        matches = [CompletionItem(head + comma + name) for name in names if name.startswith(prefix)]
        return matches or ([CompletionItem(incomplete, type="file")] if completes_paths else [])

    return complete


def format_help(name: str) -> str:
    spec = get_built_in_specs()[name]
    if name == "model" or spec.default in (None, (), REQUIRED) or spec.default is False:
        return spec.description
    exception = ", unless the model has its own" if find_model_defaults(name) else ""
    default = f"{spec.default / 1e9:g}GB" if _METAVARS.get(name) == "SIZE" else spec.default
    return f"{spec.description} Default: {default}{exception}."


def _is_comma_joined(name: str) -> bool:
    return name in _COMMA_JOINED or (
        get_help_section(name) == MODEL_SECTION and get_built_in_specs()[name].splits_on_commas
    )


def _join_values(ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def make_repeat_error(option: str, values: Iterable[str]) -> SettingsError:
    return SettingsError(
        f"{option} is repeated with different values: {format_truncated_list(map(quote_value, values))}. Give it once."
    )


def _check_repeated_options(ctx: click.Context, args: list[str]) -> None:
    """click keeps only the last value of a single-valued option, so `args` is parsed again with each one repeatable."""
    parameters = list(map(copy.copy, ctx.command.get_params(ctx)))
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    single_valued = [option for option in options if not (option.multiple or option.is_flag)]
    for option in single_valued:
        option.multiple = True
    parsed, _, _ = click.Command(None, params=parameters, add_help_option=False).make_parser(ctx).parse_args(args)
    for option in single_valued:
        # An option without a value, such as --raw-ids, is parsed as a sentinel.
        values = [value if isinstance(value, str) else option.flag_value for value in parsed.get(option.name, ())]
        if len(set(values)) > 1:
            raise make_repeat_error(max(option.opts, key=len), values)


def _make_setting_option(name: str) -> click.Option:
    spec = get_built_in_specs()[name]
    choices = ["demo", *ARCHIVES] if name == "dataset" else list(map(str, spec.choices))
    type_metavar = next((text for type_, text in _TYPE_METAVARS.items() if spec.accepts_type(type_)), "TEXT")
    optional_value: dict[str, Any] = {"is_flag": False, "flag_value": "yes"} if spec.accepts_type(bool) else {}
    accepts_path = spec.accepts_plugin or name in (*_FILE_SETTINGS, *_DIRECTORY_SETTINGS, "dataset")
    return click.Option(
        [name, format_flag(name), *_FLAG_ALIASES.get(name, ())],
        metavar=_METAVARS.get(name) or "|".join(choices) or type_metavar,
        multiple=name in _REPEATABLE or _is_comma_joined(name),
        callback=_join_values if _is_comma_joined(name) else None,
        help=format_help(name),
        shell_complete=_make_completer(choices, accepts_path),
        **optional_value,
    )


def _make_config_option() -> click.Option:
    description = "Settings from a YAML file, a run's directory or a preset. Flags override it."
    complete = _make_completer(list_presets(), completes_paths=True)
    return click.Option(["-c", "--config"], metavar="NAME|FILE", help=description, shell_complete=complete)


def _make_plugin_setting_option() -> click.Option:
    description = "A setting of your own class or function; repeat for more."
    return click.Option(["--set", SET_PARAMETER], metavar="NAME=V1,V2", multiple=True, help=description)


def _make_help_all_option(is_hidden: bool) -> click.Option:
    def show_help(ctx: click.Context, parameter: click.Parameter, is_set: bool) -> None:
        if is_set and not ctx.resilient_parsing:
            ctx.meta[_HELP_ALL_KEY] = True
            click.echo(ctx.get_help())
            ctx.exit()

    return click.Option(
        ["--help-all"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=show_help,
        hidden=is_hidden,
        help="Show every option and exit.",
    )


def _list_setting_names(group: SettingNames) -> Iterable[str]:
    if isinstance(group, type):
        return list_field_names(cast("type[StrictModel]", group))
    return group() if callable(group) else group


def _parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        key = PLUGIN_PREFIX + name.strip()
        if not equals or key in values:
            raise SettingsError(f"--set {assignment}: give each setting once, as in --set damping=1,5.")
        values[key] = value
    return values


def _extract_option(args: list[str], option: str) -> tuple[str, list[str]] | None:
    """The value of `option` and the remaining `args`, or None if it is absent. Without a value, the value is yes."""
    for index, word in enumerate(args):
        before, after = args[:index], args[index + 1 :]
        if word.startswith(f"{option}="):
            return word.removeprefix(f"{option}="), before + after
        if word == option:
            is_bare = not after or re.match(r"--|-[a-z]", after[0])
            return ("yes", before + after) if is_bare else (after[0], before + after[1:])
    return None


def _apply_unknown_options(
    config: ExperimentConfig, flags: dict[str, Any], options: Iterable[tuple[str, str, click.NoSuchOption]]
) -> ExperimentConfig:
    """Applies each (name, value, error) of `options` that a plug-in declares, and raises the error of any other."""
    declared = {name.lower() for plugin in config.plugins for name in plugin.get_specs()}
    assigned = {name.removeprefix(PLUGIN_PREFIX).lower().replace("-", "_"): value for name, value in flags.items()}
    for name, value, error in options:
        if name.lower() not in declared:
            raise error
        if (previous := assigned.setdefault(name.lower(), value)) != value:
            raise make_repeat_error(error.option_name, [previous, value])
        config = build_config({name: value}, base=config, format_key=format_flag)
    return config


class SettingsCommand(click.Command):
    """A command with an option for each of `settings`. Its callback receives them as one `config` argument."""

    def __init__(self, *args: Any, settings: tuple[SettingNames, ...], common: tuple[str, ...], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._groups, self._common, self._names = settings, common, list[str]()

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._names:  # Options are built lazily, to keep start-up fast.
            self._names = list(dict.fromkeys(name for group in self._groups for name in _list_setting_names(group)))
            self.params += [*map(_make_setting_option, self._names), _make_config_option()]
            if any(get_built_in_specs()[name].accepts_plugin for name in self._names if name != "split"):
                self.params.append(_make_plugin_setting_option())
            self.params.append(_make_help_all_option(is_hidden=len(self._names) <= _MAX_SHORT_HELP_SETTINGS))
        return super().get_params(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Defers each unknown option to `invoke`, since it may be a parameter of a plug-in that is not yet loaded."""
        try:
            remaining = super().parse_args(ctx, args.copy())
        except click.NoSuchOption as error:
            accepts_plugins = any(parameter.name == SET_PARAMETER for parameter in self.params)
            extracted = _extract_option(args, error.option_name) if accepts_plugins else None
            if extracted is None:
                raise
            value, rest = extracted
            name = error.option_name.removeprefix("--").replace("-", "_")
            ctx.meta.setdefault(_UNKNOWN_OPTIONS_KEY, []).append((name, value, error))
            try:
                return self.parse_args(ctx, rest)
            except click.MissingParameter:
                raise error from None
        if not ctx.resilient_parsing:
            _check_repeated_options(ctx, args.copy())
        return remaining

    def invoke(self, ctx: click.Context) -> Any:
        flags = {name: value for name in self._names if (value := ctx.params.pop(name)) not in (None, ())}
        flags |= _parse_assignments(ctx.params.pop(SET_PARAMETER, ()))
        if "model" in ctx.params:  # A positional argument.
            flags["model"] = ctx.params["model"]
        source, takes_study = ctx.params.pop("config"), "study" in ctx.params
        # The study argument has the lowest precedence, below the config file and the flags.
        study = ctx.params.pop("study", None)
        config = build_config(flags, *filter(None, (study, source)), format_key=format_flag)
        if takes_study and not (study or config.study):
            config = build_config(flags, *filter(None, ("paper", source)), format_key=format_flag)
        ctx.params["config"] = config = _apply_unknown_options(config, flags, ctx.meta.pop(_UNKNOWN_OPTIONS_KEY, ()))
        with limit_threads(config.settings.threads):
            return super().invoke(ctx)

    def _select_short_help(self, settings: list[str], other_options: list[str]) -> list[str]:
        """The options that `--help` lists. Settings come first if they include data; otherwise `other_options` do."""
        is_short = len(self._names) <= _MAX_SHORT_HELP_SETTINGS
        common = settings if is_short else [name for name in (*_COMMON_SETTINGS, *self._common) if name in settings]
        general = [name for name in other_options if name in _GENERAL_OPTIONS]
        specific = [name for name in other_options if name not in _GENERAL_OPTIONS]
        return [*common, *specific, *general] if "ratings" in settings else [*specific, *common, *general]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes the common options, then the others by section for `--help-all`, or else their count."""
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        records = {str(option.name): record for option in options if (record := option.get_help_record(ctx))}
        settings = [name for name in records if name in self._names or name == SET_PARAMETER]
        short_help = self._select_short_help(settings, [name for name in records if name not in settings])
        with formatter.section("Options"):
            formatter.write_dl([records[name] for name in short_help], col_max=_OPTION_WIDTH)
        others = {
            title: [name for name in settings if name not in short_help and get_help_section(name) == title]
            for title in SECTIONS
        }
        others = {title: names for title, names in others.items() if names}
        if ctx.meta.get(_HELP_ALL_KEY):
            for title, names in others.items():
                with formatter.section(title):
                    formatter.write_dl([records[name] for name in names], col_max=_OPTION_WIDTH)
        elif others:
            formatter.write_paragraph()
            count, topics = sum(map(len, others.values())), "; ".join(_SECTION_SUMMARIES[title] for title in others)
            formatter.write_text(f"--help-all lists {count} more options, for: {topics}.")


def get_help_section(name: str) -> str:
    return next((title for title, group in SECTIONS.items() if group and name in group.model_fields), MODEL_SECTION)


def make_command(
    *settings: SettingNames, common: tuple[str, ...] = ()
) -> Callable[[Callable[..., Any]], click.Command]:
    """A `SettingsCommand` decorator. `--help` lists the settings in `common` as well as `_COMMON_SETTINGS`."""
    return click.command(cls=SettingsCommand, settings=settings, common=common)


dry_run_option = click.option("--dry-run", is_flag=True, help="List the runs, what is cached and the memory needed.")
force_option = click.option("--force", is_flag=True, help="Overwrite any existing file, unless it is an input.")

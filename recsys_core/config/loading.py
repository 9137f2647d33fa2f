"""Builds an `ExperimentConfig` from flags or keywords, YAML files and presets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from recsys_core.compute.messages import logger
from recsys_core.config import study as study_schema
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.sweeps import iter_plugin_references, load_plugins, parse_sweep
from recsys_core.config.yaml_file import LineNumbers, format_location, read_yaml
from recsys_core.errors import SettingsError, format_truncated_list, quote_value, suggest_name
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.parameters.spec import InvalidSettingError, format_validation_error

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the presets inside the package; an editable install uses the checkout's.
_PRESET_DIRECTORY = _PACKAGE_DIRECTORY / "presets"
if not _PRESET_DIRECTORY.is_dir():
    _PRESET_DIRECTORY = _PACKAGE_DIRECTORY.parent / "configs"


def list_presets() -> list[str]:
    return sorted(path.stem for path in _PRESET_DIRECTORY.glob("*.yaml"))


def build_config(
    overrides: Mapping[str, Any],
    *sources: str,
    base: ExperimentConfig | None = None,
    format_key: Callable[[str], str] = str,
) -> ExperimentConfig:
    """Merges settings. `overrides` take precedence over `sources`, and `sources` over `base`.

    Args:
        overrides: Unvalidated flags or keywords.
        sources: Names for `read_config`. A later source takes precedence over an earlier one.
        base: The config to start from.
        format_key: Formats a key of `overrides` for an error message.
    """
    plugins = [*load_plugins(overrides), *(base.plugins if base else ())]
    for source in sources:
        config = read_config(source, plugins)
        plugins = list(config.plugins)
        base = replace(base.with_flags(config.values), models=config.models) if base else config
    flags = parse_sweep(overrides, format_key, plugins)
    return replace((base or ExperimentConfig()).with_flags(flags), plugins=tuple(plugins))


def read_config(name: str, other_plugins: Sequence[PluginCode] = ()) -> ExperimentConfig:
    """Reads a YAML file, a run directory or a preset, which may also set parameters of `other_plugins`."""
    path, presets = Path(name).expanduser(), list_presets()
    if name in presets and not path.is_file():
        path = _PRESET_DIRECTORY / f"{name}.yaml"
    elif path.is_dir():
        path /= "config.yaml"
    if not path.exists():
        raise SettingsError(
            f"{name} is neither a file nor a preset ({', '.join(presets)}). {suggest_name(name, presets)}"
        )
    content, lines = read_yaml(path)
    config = parse_config(content, path, lines, other_plugins)
    _warn_of_edited_plugins(config.plugins[len(other_plugins) :], path.with_name("rows.jsonl"))
    return config


def parse_config(
    content: dict[str, Any], path: Path | str, lines: LineNumbers, other_plugins: Sequence[PluginCode] = ()
) -> ExperimentConfig:
    """Validates `content` and loads the plug-ins that it names. `lines` is empty unless it was read from a file."""
    references = [name for name in iter_plugin_references(content, with_protocol=True) if isinstance(name, str)]
    if references and lines:
        logger.warning(
            f"{path} runs this code, with all your rights: {format_truncated_list(dict.fromkeys(references))}."
        )
    plugins = (*other_plugins, *load_plugins(content))
    nested = {key: content[key] for key in ("models", "study") if key in content}
    if isinstance(nested.get("models"), str):
        nested["models"] = nested["models"].split(",")
    flat = {key: value for key, value in content.items() if key not in nested}
    values = parse_sweep(flat, lambda key: format_location(path, lines, key), plugins)
    if not nested:  # Saves building the study schema.
        return ExperimentConfig(values, source=str(path), plugins=plugins)
    try:
        sections = study_schema.ConfigSections.model_validate(nested, context=plugins)
    except ValidationError as error:
        raise _to_settings_error(error, path, lines) from None
    return ExperimentConfig(values, sections.models, sections.study, str(path), plugins=plugins)


def _warn_of_edited_plugins(plugins: Sequence[PluginCode], rows_path: Path) -> None:
    """A run's result rows contain the fingerprint of each plug-in that produced them."""
    for plugin in dict.fromkeys(plugins) if rows_path.is_file() else ():
        if ":" in plugin.reference and plugin.fingerprint[:8].encode() not in rows_path.read_bytes():
            logger.warning(
                f"{plugin.name}, or something that it imports, has changed since {rows_path.parent} was run."
            )


def _to_settings_error(validation_error: ValidationError, path: Path | str, lines: LineNumbers) -> SettingsError:
    # A misspelt key also causes a missing-key error, so an unknown key is reported first.
    error = min(validation_error.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key_path, cause = error["loc"], error.get("ctx", {}).get("error")
    if isinstance(cause, InvalidSettingError):
        return SettingsError(f"{format_location(path, lines, *key_path, cause.key)}: {cause}")
    key = key_path[-1]
    reason = f"{key}: {format_validation_error(error)}"
    if error["type"] == "extra_forbidden":
        schemas = vars(study_schema).values()
        valid_keys = [name for schema in schemas for name in getattr(schema, "__pydantic_fields__", ())]
        reason = f"there is no key {quote_value(key)} here. {suggest_name(key, valid_keys)}"
    return SettingsError(f"{format_location(path, lines, *key_path)}: {reason}")

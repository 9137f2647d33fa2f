"""Converts flags, keywords and YAML values to sweeps of validated values, and back."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from recsys_core.config.run_config import LIST_VALUED_SETTINGS, RESERVED_NAMES, ExecutionOptions, get_common_specs
from recsys_core.errors import SettingsError, quote_value, suggest_name
from recsys_core.models import registry
from recsys_core.models.external import InMemoryExternalResults
from recsys_core.parameters.plugin_code import PLUGIN_PREFIX, PluginCode
from recsys_core.parameters.plugin_loading import resolve_plugin
from recsys_core.parameters.spec import InvalidSettingError, ParameterSpec

# The values of each setting that was specified. A setting that is not swept has a list of one value.
Sweep = dict[str, list[Any]]

_SPELLINGS = {"models": "model", "regularization": "regularisation", "optimiser": "optimizer"}
# Keys whose values may name a model. In a study, a run may be just a model's name.
_MODEL_KEYS = ("model", "runs", "run", "better", "worse", "newcomer")
_FUNCTION_KEYS = ("similarity", "profile")
# Keys whose plug-ins have no parameters, and are loaded as the value is validated.
_PROTOCOL_KEYS = ("split", "metric")


def get_built_in_specs() -> dict[str, ParameterSpec]:
    return get_common_specs() | registry.collect_model_parameter_specs()


def find_model_defaults(name: str) -> dict[str, Any]:
    """By model name, each default of the parameter `name` that differs from the one in `get_built_in_specs`."""
    defaults = {
        model_name: entry.defaults.get(name, specs[name].default)
        for model_name, entry in registry.MODELS.items()
        if name in (specs := registry.get_model_parameter_specs(model_name))
    }
    return {model_name: value for model_name, value in defaults.items() if value != get_built_in_specs()[name].default}


def _normalise_key(key: object) -> str:
    name = re.sub(r"[-\s]+", "_", str(key).strip().lower())
    return _SPELLINGS.get(name, name)


def iter_plugin_references(content: Any, key: str = "", with_protocol: bool = False) -> Iterator[Any]:
    """Yields the plug-ins that unvalidated `content` names, at any depth, without loading them.

    Splitters and metrics are included only if `with_protocol` is set.
    """
    if isinstance(content, Mapping):
        for name, value in content.items():
            yield from iter_plugin_references(value, _normalise_key(name), with_protocol)
    elif isinstance(content, list | tuple):
        for entry in content:
            yield from iter_plugin_references(entry, key, with_protocol)
    elif isinstance(content, str) and key in (*_MODEL_KEYS, *_FUNCTION_KEYS):
        for word in map(str.strip, content.split(",")):
            if ":" in word or (key in _MODEL_KEYS and registry.is_entry_point(word)):
                yield word
    elif key in (*_MODEL_KEYS, *_FUNCTION_KEYS):
        if isinstance(content, PluginCode) or callable(content) or hasattr(content, "fit"):
            yield content
    elif with_protocol and key.removeprefix(PLUGIN_PREFIX) in _PROTOCOL_KEYS and ":" in str(content):
        yield content


def load_plugins(content: Any) -> list[PluginCode]:
    return [code for reference in iter_plugin_references(content) if (code := registry.resolve_model_code(reference))]


def _resolve_key(key: object, plugins: Sequence[PluginCode]) -> tuple[str, list[ParameterSpec]]:
    """The name of `key` in a sweep, and every parameter that it may refer to. A built-in parameter is last."""
    text = str(key).strip()
    bare_key = text.removeprefix(PLUGIN_PREFIX)
    name, built_in_specs = _normalise_key(bare_key), get_built_in_specs()
    plugin_specs = [spec for plugin in plugins for spec in plugin.get_specs().values()]
    matches = [spec for spec in plugin_specs if spec.name == bare_key]
    matches = matches or [spec for spec in plugin_specs if _normalise_key(spec.name) == name]
    if matches and text.startswith(PLUGIN_PREFIX):
        return PLUGIN_PREFIX + matches[0].name, matches
    if name in built_in_specs:
        shared = [spec for spec in matches if spec.name == name and name not in RESERVED_NAMES]
        return name, [*shared, built_in_specs[name]]
    if matches:
        return (PLUGIN_PREFIX if name in RESERVED_NAMES else "") + matches[0].name, matches
    hint = suggest_name(name, [*(spec.name for spec in plugin_specs), *built_in_specs, "models", "study"])
    raise InvalidSettingError(str(key), f"there is no setting {quote_value(bare_key)}. {hint}")


def resolve_parameter_name(key: object, plugins: Sequence[PluginCode] = ()) -> str:
    """The name of the result column for `key`."""
    name = _resolve_key(key, plugins)[0]
    return name if name.removeprefix(PLUGIN_PREFIX) in RESERVED_NAMES else name.removeprefix(PLUGIN_PREFIX)


def _validate_value(value: Any, specs: list[ParameterSpec]) -> Any:
    """`value` as converted by the first of `specs` that accepts it. Each run's model validates it again."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, InMemoryExternalResults):
        return value
    resolve = registry.resolve_model_code if specs[-1].name == "model" else resolve_plugin
    if specs[-1].accepts_plugin and (plugin := resolve(value)):
        return plugin
    errors = []
    for spec in specs:
        try:
            return spec.validate(value)
        except InvalidSettingError as error:
            errors.append(error)
    raise errors[0]


def _as_list(raw: Any) -> list[Any] | None:
    """The entries of a list, range or array. None for a single value, including an iterable one such as a string."""
    is_single = isinstance(raw, str | bytes | Mapping) or hasattr(raw, "fit") or getattr(raw, "ndim", 1) == 0
    if is_single or not isinstance(raw, Iterable):
        return None
    return list(raw.tolist() if hasattr(raw, "tolist") else raw)


def _split_scalar_sweep(raw: Any, splits_on_commas: bool) -> list[Any]:
    if isinstance(raw, str) and splits_on_commas:
        return [part.strip() for part in raw.split(",")]
    entries = _as_list(raw)
    return [raw] if entries is None else entries


def _split_list_sweep(name: str, raw: Any) -> list[Any]:
    """For a setting whose value is a list, so that only a list of lists is a sweep."""
    entries = _as_list(raw)
    if entries and all(isinstance(entry, list | tuple) for entry in entries):
        return entries
    if name == "scale":  # Its validator parses text such as 1..5.
        return [raw if entries is None else entries]
    if name == "features":  # A file name may contain a comma.
        return [[raw] if entries is None else entries]
    parts = str(raw).split(",") if entries is None else entries
    return [[str(part).strip() for part in parts]]


def _split_plugin_sweep(raw: Any, spec: ParameterSpec) -> list[Any]:
    """Commas inside brackets do not split, so `[16,8],[32]` is a sweep of two lists."""
    if isinstance(raw, str) and raw.startswith("[["):
        return [raw]
    if isinstance(raw, str) and raw.startswith(("[", "{")):
        return re.split(r"(?<=[\]}]),\s*(?=[\[{])", raw)
    entries = _split_scalar_sweep(raw, splits_on_commas=True)
    has_lists = any(entry is None or isinstance(entry, list | tuple) for entry in entries)
    return [entries] if spec.is_collection and not has_lists else entries


def _iter_flat_items(content: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """The items of `content`, with `set: {damping: 5}` flattened to `set.damping: 5`."""
    for key, raw in content.items():
        if key != "set":
            yield key, raw
        elif isinstance(raw, Mapping):
            yield from ((f"{PLUGIN_PREFIX}{name}", value) for name, value in raw.items())
        else:
            raise InvalidSettingError(key, f"expected settings such as {{damping: 5}}, but found {quote_value(raw)}.")


def _validate_values(name: str, raw: Any, specs: list[ParameterSpec]) -> list[Any]:
    """The distinct validated values of one setting."""
    if hasattr(raw, "columns"):
        raise InvalidSettingError(name, f"{name} cannot be a table. Give a file's name, or a list of values.")
    if name not in get_built_in_specs() or len(specs) > 1:
        entries = _split_plugin_sweep(raw, specs[0])
    elif name in LIST_VALUED_SETTINGS:
        entries = _split_list_sweep(name, raw)
    else:
        entries = _split_scalar_sweep(raw, specs[0].splits_on_commas)
    if not entries or any(isinstance(entry, str) and not entry for entry in entries):
        raise InvalidSettingError(name, f"{name} has an empty value. Give one, or leave the setting out.")
    has_thousands_separator = any(re.fullmatch(r"0\d+", str(entry)) for entry in entries[1:])  # As in 1,000.
    if has_thousands_separator and specs[0].accepts_type(int, float):
        raise InvalidSettingError(name, f"commas separate the values of a sweep; write {name} without them.")
    if len(entries) > 1 and name in ExecutionOptions.model_fields:
        raise InvalidSettingError(name, f"{name} takes one value, not a list.")
    values = [_validate_value(entry, specs) for entry in entries]
    return list({repr(value): value for value in values}.values())


def validate_sweep(content: Any, plugins: Sequence[PluginCode] = ()) -> Sweep:
    """Validates a mapping of settings, or raises `InvalidSettingError`. The parameters of `plugins` are valid keys."""
    if not isinstance(content, Mapping):
        raise InvalidSettingError("", f"expected settings such as 'k: 40', but found {quote_value(content)}.")
    sweep: Sweep = {}
    for key, raw in _iter_flat_items(content):
        name, specs = _resolve_key(key, plugins)
        if name in sweep:
            raise InvalidSettingError(key, f"{name} is given twice.")
        try:
            sweep[name] = _validate_values(name, raw, specs)
        except InvalidSettingError as error:
            raise InvalidSettingError(key, str(error)) from None
    return sweep


def parse_sweep(
    content: Mapping[str, Any], format_key: Callable[[str], str] = str, plugins: Sequence[PluginCode] = ()
) -> Sweep:
    """Loads the plug-ins in `content` and validates it. An error starts with `format_key` of the invalid key."""
    try:
        return validate_sweep(content, [*plugins, *load_plugins(content)])
    except InvalidSettingError as error:
        raise SettingsError(f"{format_key(error.key)}: {error}") from None


def merge_sweeps(base: Sweep, overrides: Sweep) -> Sweep:
    """Like `base | overrides`, but `overrides` keeps its key order, which determines the order of a grid's rows."""
    return drop_settings(base, overrides) | overrides


def drop_settings(sweep: Sweep, names: Container[str]) -> Sweep:
    return {name: values for name, values in sweep.items() if name not in names}


def serialize_sweep(sweep: Sweep) -> dict[str, Any]:
    """`sweep` as YAML content, with a single value written without its list."""
    content = {}
    for name, values in sweep.items():
        if values == [None] and name in get_common_specs():
            continue
        entries = list(map(_serialize_value, values))
        # Several ratings files that form one table are a list inside the sweep's list.
        is_single = len(entries) == 1 and (name in LIST_VALUED_SETTINGS or not isinstance(entries[0], list))
        content[name] = entries[0] if is_single else entries
    return content


def _serialize_value(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_serialize_value, value))
    if isinstance(value, dict):
        return {key: _serialize_value(entry) for key, entry in value.items()}
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)

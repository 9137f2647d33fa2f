"""The file in which `ursim preprocess` saves the data and split settings for commands that name no data."""

from pathlib import Path

from recsys_core.compute.messages import log_warning
from recsys_core.config.run_config import PROTOCOL_SETTINGS
from recsys_core.config.sweeps import Sweep, resolve_parameter_name, serialize_sweep, validate_sweep
from recsys_core.config.yaml_file import dump_yaml, format_location, read_yaml
from recsys_core.errors import SettingsError, cite, quote_value
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.parameters.spec import InvalidSettingError
from recsys_core.storage.files import write_text

PREPROCESS_RECORD_NAME = "preprocess.yaml"
_HEADER = "# Written by `ursim preprocess`."


def write_record(path: Path, sweep: Sweep) -> None:
    """Saves the data and split settings of `sweep`."""
    recorded = {name: values for name, values in sweep.items() if name in PROTOCOL_SETTINGS}
    if any(isinstance(split, PluginCode) for split in recorded.get("split", ())):
        del recorded["split"]
        log_warning(f"{PREPROCESS_RECORD_NAME} cannot name your own splitter. Give {cite('split')} to each command.")
    text = dump_yaml(serialize_sweep(recorded))
    write_text(path, f"{_HEADER} Commands that name no data use these settings, until it is run again.\n{text}")


def has_record_header(path: Path) -> bool:
    """Whether `ursim preprocess` created the file at `path`."""
    with path.open("rb") as stream:
        return stream.read(len(_HEADER)) == _HEADER.encode()


def read_record(path: Path) -> Sweep:
    """The data and split settings in `path`.

    The user has not named this file, so it must not go through `parse_sweep` or `load_plugins`, which import plug-ins.
    """
    content, lines = read_yaml(path)
    try:
        for key in content:
            if not _is_protocol_setting(key):
                raise InvalidSettingError(
                    key,
                    f"{quote_value(key)} is not a data or split setting, and {PREPROCESS_RECORD_NAME} may hold "
                    "no others. Remove it, or move it to a config that you pass with -c.",
                )
            if resolve_parameter_name(key) == "split" and ":" in str(content[key]):
                raise InvalidSettingError(
                    key, f"{PREPROCESS_RECORD_NAME} may name only a built-in splitter. Pass yours as {cite('split')}."
                )
        return validate_sweep(content)
    except InvalidSettingError as error:
        raise SettingsError(f"{format_location(path, lines, error.key)}: {error}") from None


def _is_protocol_setting(key: str) -> bool:
    try:
        return resolve_parameter_name(key) in PROTOCOL_SETTINGS
    except InvalidSettingError:
        return False

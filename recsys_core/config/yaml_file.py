"""Reads YAML as strings, lists and dicts, with the line number of each entry.

Scalars stay strings until the schema converts them, because YAML 1.1 reads 1e-3 as a string and 010 as 8.
"""

from pathlib import Path
from typing import Any

import yaml

from recsys_core.errors import SettingsError, quote_value

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_NODES = 200_000

# The keys and list indices that lead from the root to an entry.
type KeyPath = tuple[Any, ...]
type LineNumbers = dict[KeyPath, int]

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def read_yaml(path: Path) -> tuple[dict[str, Any], LineNumbers]:
    """Reads a file whose root is a mapping."""
    with path.open("rb") as stream:
        text = stream.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise SettingsError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a config.")
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):  # `yaml.compose` is recursive, so the depth is checked first.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise SettingsError(f"{path} nests more than {MAX_DEPTH} levels deep.")
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SettingsError(f"{path}{line}: this is not valid YAML ({error.problem}).") from None
    except yaml.YAMLError:
        raise SettingsError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    if root is None:
        raise SettingsError(f"{path} holds no settings.")
    lines: LineNumbers = {}
    content = _convert_node(root, (), lines, path)
    if not isinstance(content, dict):
        raise SettingsError(f"{path}: expected settings such as 'seed: 1', but found {quote_value(content)}.")
    return content, lines


def _convert_node(node: Any, key_path: KeyPath, lines: LineNumbers, path: Path) -> Any:
    """Returns the value of `node`, and adds the line numbers of its entries to `lines`."""
    lines.setdefault(key_path, node.start_mark.line + 1)
    if len(lines) > MAX_NODES or len(key_path) > MAX_DEPTH:
        raise SettingsError(f"{path} expands past {MAX_NODES:,} values or {MAX_DEPTH} levels; check its aliases.")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") and node.value else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(child, (*key_path, index), lines, path) for index, child in enumerate(node.value)]
    inherited, entries = {}, {}
    for key, child in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise SettingsError(f"{path}, line {line}: a key must be a plain name.")
        if key.value in entries:
            raise SettingsError(f"{path}, line {line}: {quote_value(key.value)} is given twice.")
        lines[*key_path, key.value] = line
        value = _convert_node(child, (*key_path, key.value), lines, path)
        if key.value == "<<" and isinstance(value, dict):
            inherited = value
        else:
            entries[key.value] = value
    return inherited | entries


def format_location(path: Path | str, lines: LineNumbers, *key_path: Any) -> str:
    """`path` with the line of the entry at `key_path`, or of its nearest ancestor that is in `lines`."""
    if not lines:
        return str(path)
    while key_path not in lines:
        key_path = key_path[:-1]
    return f"{path}, line {lines[key_path]}"


def dump_yaml(content: Any) -> str:
    text: str = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=False)
    return text

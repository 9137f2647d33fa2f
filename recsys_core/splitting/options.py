"""The options of the train/test splitters."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from recsys_core.parameters.fields import Duration, StrictModel, Timestamp, declare_parameter
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.splitting.base import Splitter
from recsys_core.splitting.registry import DEFAULT_SPLITTER, SPLITTERS, create_splitter

_BOOLEAN_WORDS = dict.fromkeys(("yes", "true", "on", "1", "all"), True) | dict.fromkeys(
    ("no", "false", "off", "0"), False
)


def _parse_seen_types(value: Any) -> Any:
    """A boolean, or event types as one sorted, comma-separated, lower-case string."""
    if isinstance(value, bool):
        return value
    names = sorted({name.strip().casefold() for name in str(value).split(",")} - {""})
    if not names:
        raise ValueError("write yes, no, or event types such as view,cart")
    return _BOOLEAN_WORDS.get(",".join(names), ",".join(names))


SeenTypes = Annotated[bool | str, BeforeValidator(_parse_seen_types)]


class SplitSettings(StrictModel):
    split: Literal[tuple(SPLITTERS)] | PluginCode = declare_parameter(  # type: ignore[valid-type]
        DEFAULT_SPLITTER, "How the test set is chosen: a built-in splitter, or FILE.py:CLASS."
    )
    test_size: float = declare_parameter(0.2, "The fraction held out for testing.", gt=0, lt=1)
    test_from: Timestamp | None = declare_parameter(
        None, "For --split time or rolling: test from this date (UTC) or timestamp on, instead of on a fraction."
    )
    test_period: Duration | None = declare_parameter(
        None, "For --split time or rolling: the length of each test window, such as 28d or 12h."
    )
    folds: int = declare_parameter(5, "Folds for --split kfold and for tuning; windows for rolling.", ge=2, le=100)
    repeats: int = declare_parameter(
        1, "Repeat with other seeds and report the mean. On a fixed split, only the models' seeds change.", ge=1, le=100
    )
    include_seen: SeenTypes = declare_parameter(
        False, "Let lists hold a user's earlier items, and score repeats. Types, such as view, limit it to those."
    )
    seed: int = declare_parameter(0, "Seeds the split and the models.", ge=0, lt=2**63)

    @property
    def splitter(self) -> Splitter:
        return create_splitter(self)

    @property
    def numeric_time_unit(self) -> str:
        """The unit of a number in `test_from`. A config that also has the read options overrides it."""
        return "auto"

    @property
    def requires_timestamps(self) -> bool:
        return self.splitter.requires_timestamps

"""The built-in splitters. An entry here makes a splitter available to every command."""

from typing import TYPE_CHECKING

from recsys_core.splitting import random_splitters, temporal_splitters
from recsys_core.splitting.base import Splitter
from recsys_core.splitting.plugin import PluginSplitter

if TYPE_CHECKING:
    from recsys_core.splitting.options import SplitSettings

SPLITTERS: dict[str, type[Splitter]] = {
    splitter.name: splitter
    for splitter in (
        random_splitters.RandomSplitter,
        random_splitters.KFoldSplitter,
        temporal_splitters.TimeSplitter,
        temporal_splitters.RollingSplitter,
        random_splitters.PerUserSplitter,
        random_splitters.ItemSplitter,
        random_splitters.LeaveOneOutSplitter,
        temporal_splitters.LeaveLastOutSplitter,
        random_splitters.HeldOutUserSplitter,
    )
}
DEFAULT_SPLITTER = random_splitters.RandomSplitter.name


def create_splitter(options: SplitSettings) -> Splitter:
    split = options.split
    return SPLITTERS[split](options) if isinstance(split, str) else PluginSplitter(options, split)

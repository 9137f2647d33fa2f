"""The config of one run. Data, split and model settings are declared in their own packages."""

from functools import cache
from typing import Any, Literal

from pydantic import InstanceOf

from recsys_core.datasets.options import DatasetOptions, DataSettings
from recsys_core.metrics.base import Metric
from recsys_core.metrics.registry import MAX_TOP_N, METRICS
from recsys_core.models import registry
from recsys_core.models.config import ResultSource
from recsys_core.parameters.fields import AbsolutePath, ByteSize, StrictModel, declare_parameter, list_field_names
from recsys_core.parameters.spec import ParameterSpec
from recsys_core.splitting.options import SplitSettings


class RankingSettings(StrictModel):
    top_n: int | None = declare_parameter(None, "The length of each list of recommendations.", ge=1, le=MAX_TOP_N)
    relevant: float | None = declare_parameter(
        None,
        "The minimum test rating, or weight of events, that counts as a hit. "
        "Default: 3/4 up the ratings' typical range, or any positive count.",
    )
    popularity_weight: float | None = declare_parameter(
        None,
        "In top-N lists, the stars added for each e-fold of an item's rating count. "
        "Default: 0 in experiments; train tunes it on a validation set.",
        ge=0,
        le=1000,
    )
    ties: Literal["popularity", "id", "sha256"] = declare_parameter(
        "popularity",
        "In experiments, which of two items with equal scores ranks first: by popularity, id or the id's hash.",
    )


class ExecutionOptions(StrictModel):
    """These do not affect results, so they cannot be swept and are in no cache key."""

    threads: int | None = declare_parameter(None, "How many threads to use. Default: one for each core.", ge=1, le=1024)
    memory: ByteSize | None = declare_parameter(None, "The memory limit. Default: 80% of the machine's.", gt=0)
    data_dir: AbsolutePath = declare_parameter("data", "The directory for downloads and the cache.")
    results_dir: AbsolutePath = declare_parameter("results", "The directory in which each run saves its report.")
    cache_size: ByteSize = declare_parameter(10**10, "The size limit of the cache; 0 turns it off.")
    mirror: str | None = declare_parameter(
        None, "A base URL to download MovieLens archives and studies' files from.", pattern="^https?://"
    )
    format: Literal["table", "csv", "json"] = declare_parameter("table", "How results are printed.")
    predictions: AbsolutePath | None = declare_parameter(
        None, "Write each test prediction to this file, whose name sets the format."
    )
    raw_ids: bool = declare_parameter(
        False, "For CSV that only a program will read: allow ids that a spreadsheet would run."
    )
    scheduler: str | None = declare_parameter(None, "Run on the Dask cluster at this address.", min_length=1)


class RunConfig(ExecutionOptions, RankingSettings, SplitSettings, DatasetOptions):
    """Every setting of one run."""

    model: InstanceOf[ResultSource] = registry.build_model_config({})
    # The metric to tune or test by, unless it is a primary one, for which every run has the statistics.
    requested_metric: InstanceOf[Metric[Any]] | None = None

    @property
    def numeric_time_unit(self) -> str:
        return self.time_unit

    @property
    def overlap_policy(self) -> str:
        return "repeat" if self.include_seen and self.overlap != "drop" else self.overlap


# Runs are comparable only if they agree on these.
PROTOCOL_SETTINGS = tuple(list_field_names(DataSettings, SplitSettings))
# The value of each of these is a list, so only a list of lists is a sweep.
LIST_VALUED_SETTINGS = ("features", "feature_columns", "sheet", "missing", "scale")
# Together these identify the data, so they are never merged from two config sources.
DATA_SOURCE_SETTINGS = (
    "dataset",
    "ratings",
    "events",
    "test",
    "negatives",
    "fold_in",
    "features",
    "user_features",
    "titles",
    "keep_items",
    "data_hash",
)
# Result rows have these columns, so a plug-in parameter of such a name gets the prefix `set.`.
RESERVED_NAMES = frozenset(RunConfig.model_fields).union(
    ("external", "data", "status", "error", "run", "code", "study", "set"), ("seconds", "splits", "clipped", *METRICS)
)


@cache
def get_common_specs() -> dict[str, ParameterSpec]:
    """The settings that belong to no model."""
    return (
        DatasetOptions.get_specs()
        | SplitSettings.get_specs()
        | RankingSettings.get_specs()
        | ExecutionOptions.get_specs()
    )

"""The options that select, filter and generate a dataset."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from recsys_core.datasets.archives import ARCHIVES
from recsys_core.io.options import MAX_RATINGS, ReadOptions, TableSettings
from recsys_core.parameters.fields import AbsolutePath, StrictModel, declare_parameter, to_absolute_path


def _normalise_dataset_name(text: Any) -> Any:
    name = str(text).strip().lower()
    return name if name in ("demo", *ARCHIVES) else to_absolute_path(text)


DatasetName = Annotated[str, Field(min_length=1), BeforeValidator(_normalise_dataset_name)]


class _SourceSettings(StrictModel):
    dataset: DatasetName | None = declare_parameter(None, "demo, a MovieLens name, or a MovieLens directory or zip.")
    ratings: AbsolutePath | tuple[AbsolutePath, ...] | None = declare_parameter(
        None, "A file of user, item and rating; a directory or pattern of its parts; or - for standard input."
    )
    events: AbsolutePath | tuple[AbsolutePath, ...] | None = declare_parameter(
        None, "A file of user, item, and perhaps a weight and a time; alone, or beside ratings."
    )
    test: AbsolutePath | None = declare_parameter(
        None, "A file to test on, in place of a split. All the other data is then for training."
    )
    negatives: AbsolutePath | None = declare_parameter(
        None, "A sample of items to rank each user's test items among: a user and then items on each line."
    )
    fold_in: AbsolutePath | None = declare_parameter(
        None, "With --test: a file of the test users' events, which the fitted model gets as their whole histories."
    )
    features: tuple[AbsolutePath, ...] = declare_parameter((), "A file of item features; repeat to join several.")
    user_features: AbsolutePath | None = declare_parameter(
        None, "A file of user features, such as age or country, for bayes."
    )
    titles: AbsolutePath | None = declare_parameter(None, "A file of item titles, if no feature file has them.")
    dataset_features: Literal["auto", "genome", "genres", "both", "none"] = declare_parameter(
        "auto", "Which of a dataset's own features to use. auto: none with --features, else genome, else genres."
    )
    min_ratings: int | None = declare_parameter(
        None, "Drop users and items with fewer ratings or pairs. Default: 20 for ML-20M and ML-25M.", ge=0, le=10**9
    )
    require_features: bool | None = declare_parameter(
        None, "Drop items without features. Default: for ML-20M and ML-25M."
    )
    cold_items: bool = declare_parameter(False, "In experiments, also rank the items that have only features.")
    keep_items: AbsolutePath | None = declare_parameter(
        None, "A file of item ids. Other items are dropped before --min-ratings applies."
    )


class DataSettings(TableSettings, _SourceSettings):
    """Every setting that affects the dataset's content. Fields are ordered from the last base class to this one."""

    overlap: Literal["refuse", "drop", "keep"] = declare_parameter(
        "refuse", "What to do with test pairs that training has too."
    )
    allow_unseen: bool = declare_parameter(
        False, "Go on though almost no user or item of a test set or pair list is known."
    )
    data_hash: str | None = declare_parameter(None, "Refuse data whose hash is not this one, from a run's manifest.")
    demo_users: int = declare_parameter(1500, "Users in the synthetic demo.", ge=2, le=20_000_000)
    demo_items: int = declare_parameter(600, "Items in the synthetic demo.", ge=2, le=2_000_000)
    demo_ratings: int | None = declare_parameter(None, "Ratings in the demo. Default: 70 a user.", ge=4, le=MAX_RATINGS)
    demo_features: int = declare_parameter(48, "Features in the synthetic demo.", ge=0, le=100_000)
    demo_seed: int = declare_parameter(0, "Seeds the synthetic demo.", ge=0, lt=2**63)


class DatasetOptions(DataSettings, ReadOptions):
    """What the loader takes: the data settings, and the download options, which enter no cache key."""

    data_dir: str = "data"
    mirror: str | None = None

    @property
    def specifies_only_events(self) -> bool:
        return bool(self.events) and not (self.ratings or self.dataset)

    @property
    def overlap_policy(self) -> str:
        """`overlap`, or "repeat" in a config that scores repeats."""
        return self.overlap

    @property
    def has_multiple_item_tables(self) -> bool:
        return len(self.features) + bool(self.titles) > 1

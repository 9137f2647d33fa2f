"""The files of a study's published splits, and where they come from."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from recsys_core.datasets.archives import ARCHIVES
from recsys_core.parameters.fields import StrictModel

# No component starts with a dot, so the path cannot leave its directory.
RelativePath = Annotated[str, Field(pattern=r"^[\w-][\w.+-]*(/[\w-][\w.+-]*)*$", max_length=200)]
GitId = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
LegacySeed = Annotated[int, Field(ge=0, lt=2**32)]  # For `numpy.random.RandomState`.


class StudyFile(StrictModel):
    name: RelativePath  # Relative to the directory that `dataset` names.
    path: RelativePath | None = None  # Relative to the repository or archive, if it differs.
    git_blob: GitId | None = None  # What `git hash-object` prints for it.
    converted: RelativePath | None = None  # The name of a copy in another format, which is used if it exists.

    @property
    def remote_path(self) -> str:
        return self.path or self.name

    @property
    def local_names(self) -> list[str]:
        """The names under which a directory may hold it, in order of preference."""
        return list(filter(None, (self.converted, self.name, self.path)))


NamedFile = Annotated[StudyFile, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)]


class ShuffleSpec(StrictModel):
    """The rows are shuffled by numpy's legacy generator, and the first of them are the test set."""

    seed: LegacySeed
    test_share: float = Field(gt=0, lt=1)


class MaskNames(StrictModel):
    """The names of three matrices in a MATLAB 7.3 file: the ratings, and the training and test masks."""

    ratings: str
    training: str
    test: str


class HeldOutUsersSpec(StrictModel):
    """The parameters of `hold_out_users` in `datasets/split_protocols.py`."""

    seed: LegacySeed
    min_rating: float = 0
    min_events: int = Field(ge=1, le=10**9)
    validation_users: int = Field(default=0, ge=0)
    test_users: int = Field(ge=1)
    target_share: float = Field(gt=0, lt=1)


class UserFoldSpec(StrictModel):
    """The parameters of `hold_out_user_fold` in `datasets/split_protocols.py`."""

    seed: LegacySeed = 0
    folds: int = Field(ge=2, le=100)
    index: int = Field(ge=0)
    validation_share: float = Field(default=0, ge=0, lt=0.5)

    @model_validator(mode="after")
    def _check_index(self) -> Self:
        if self.index >= self.folds:
            raise ValueError(f"index counts from 0, so with {self.folds} folds it cannot be {self.index}")
        return self


class PublishedSplitSpec(StrictModel):
    ratings: NamedFile | None = None
    events: NamedFile | None = None
    negatives: NamedFile | None = None
    features: NamedFile | None = None
    feature_matrix: str | None = None  # If `features` is a MATLAB file: the name of its matrix of items by features.
    # The test set is a separate file, or is selected from `ratings` or `events` in one of four ways.
    test: NamedFile | None = None
    shuffle: ShuffleSpec | None = None
    masks: MaskNames | None = None
    last_event: bool = False
    held_out_users: HeldOutUsersSpec | None = None
    # Each of these two applies to the files `events` and `test`.
    user_fold: UserFoldSpec | None = None
    counted_lists: bool = False  # Whether line u holds the number of user u's items, and then their ids.
    content: str | None = None  # The fingerprint of its pairs.

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if sum(map(bool, (self.test, self.shuffle, self.masks, self.last_event, self.held_out_users))) != 1:
            raise ValueError("a split has exactly one of test, shuffle, masks, last_event and held_out_users")
        if not (self.ratings or (self.events and (self.test or self.last_event))):
            raise ValueError("a split needs ratings, or else events with test or last_event")
        if (self.last_event and self.ratings) or (self.held_out_users and self.events):
            raise ValueError("last_event takes only the file events, and held_out_users only ratings")
        if (self.user_fold or self.counted_lists) and (self.ratings or not self.test):
            raise ValueError("user_fold and counted_lists take the files events and test")
        if self.user_fold and self.counted_lists:
            raise ValueError("user_fold cannot be combined with counted_lists")
        if self.feature_matrix and not self.features:
            raise ValueError("feature_matrix needs the file features")
        return self

    @property
    def files(self) -> dict[str, StudyFile]:
        """Keyed by the name of the setting that takes each file."""
        return {role: file for role, file in self if isinstance(file, StudyFile)}


class PublishedDatasetSpec(StrictModel):
    name: str
    title: str
    # Where to download from: a commit of a repository on GitHub, or a MovieLens archive.
    repository: str | None = Field(default=None, pattern=r"^[\w-]+/[\w-][\w.-]*$")
    commit: GitId | None = None
    archive: str | None = None
    splits: list[PublishedSplitSpec] = Field(min_length=1)
    ordered: bool = False  # Whether each split's fingerprint also covers the order of the events.

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.archive not in (None, *ARCHIVES):
            raise ValueError(f"archive is one of {', '.join(ARCHIVES)}")
        if self.repository and not (self.commit and all(file.git_blob for file in self.files)):
            raise ValueError("a repository needs its commit, and each of its files a git_blob")
        return self

    @property
    def files(self) -> list[StudyFile]:
        return [file for split in self.splits for file in split.files.values()]

"""The counts and properties of a dataset that are available without loading its arrays."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Self

from recsys_core.storage.records import Stored, get_record_fields


@dataclass(frozen=True)
class InteractionCounts:
    """The field names are keys in manifest.json and columns of `preprocess`."""

    ratings: int
    users: int
    items: int
    sparsity: float

    def to_tuple(self) -> tuple[int, int, int]:
        return self.ratings, self.users, self.items


@dataclass(frozen=True)
class DatasetSummary:
    """The stored keys are those of manifest.json."""

    original: Annotated[InteractionCounts, Stored("original")]
    preprocessed: Annotated[InteractionCounts, Stored("preprocessed")]
    test_rating_count: Annotated[int | None, Stored("test_ratings")]
    feature_count: Annotated[int, Stored("features")]
    items_with_features: Annotated[int, Stored("items_with_features")]
    genome_edition: Annotated[str | None, Stored("genome_edition")]
    user_feature_count: Annotated[int, Stored("traits")]
    # A `UserFeatureSchema` as a dict.
    user_feature_schema: Annotated[dict[str, Any] | None, Stored("trait_recipe")]
    # Identifies the ratings before cleaning. A published split has a different fingerprint, of its pairs.
    ratings_fingerprint: Annotated[str, Stored("content")]
    is_implicit: Annotated[bool, Stored("only_events")]
    auxiliary_event_count: Annotated[int | None, Stored("events")]
    # False also if no run needs the timestamps, since they are then not read.
    has_timestamps: Annotated[bool, Stored("has_timestamps")]
    repeat_count: Annotated[int, Stored("repeats")]
    # These two are those of the `InteractionTable`.
    source_columns: Annotated[dict[str, str], Stored("columns")]
    integer_id_roles: Annotated[list[str], Stored("integer_ids")]
    # The values that `min_ratings`, `require_features` and `scale` take on this dataset when they are unset.
    option_defaults: Annotated[dict[str, Any], Stored("usual")]

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self)
        return {field.key: values[field.name] for field in get_record_fields(DatasetSummary)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        values = {field.name: stored[field.key] for field in get_record_fields(DatasetSummary)}
        for stage in ("original", "preprocessed"):
            values[stage] = InteractionCounts(**values[stage])
        return cls(**values)

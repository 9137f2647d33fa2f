"""Resolving the dataset options to files. No table is read here, so a cached run imports no parser."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recsys_core.datasets.movielens_directory import MovieLensDirectory
from recsys_core.datasets.options import DatasetOptions
from recsys_core.datasets.presets import PRESETS
from recsys_core.errors import DataError, cite
from recsys_core.io.files import InputFile, PartitionedInput, resolve_input
from recsys_core.io.sources import Source
from recsys_core.parameters.fields import STANDARD_INPUT

# A generated dataset in a MovieLens layout includes this file, so that reports can label it as synthetic.
SYNTHETIC_MARKER_FILE = "synthetic.txt"
_SINGLE_TABLE_OPTIONS = ("user_features", "test", "titles", "negatives", "fold_in", "keep_items")


@dataclass(frozen=True)
class InMemorySources:
    """The tables that a Python caller passes. Each replaces the files in the option of the same name."""

    ratings: list[Source] = field(default_factory=list)
    test: Source | None = None
    titles: Source | None = None
    features: list[Source] = field(default_factory=list)
    events: list[Source] = field(default_factory=list)
    user_features: Source | None = None
    negatives: Source | None = None
    fold_in: Source | None = None
    keep_items: Source | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class DatasetSources:
    """The inputs of a dataset. The names of the fields that hold files enter `data_hash`, and must never change."""

    name: str
    # The primary interactions. If there are none, the dataset is the synthetic demo.
    ratings: list[Source] = field(default_factory=list)
    test: Source | None = None
    titles: Source | None = None
    features: list[Source] = field(default_factory=list)
    # The files of a MovieLens directory that are in use. `people` has its user features.
    movies: InputFile | None = None
    genome: InputFile | None = None
    tags: InputFile | None = None
    people: InputFile | None = None
    negatives: Source | None = None
    fold_in: Source | None = None
    keep_items: Source | None = None
    # Events in addition to the ratings.
    events: list[Source] = field(default_factory=list)
    user_features: Source | None = None
    # Whether the genres in `movies`, or the demo's generated features, are item features.
    uses_genres: bool = False
    # A key of `PRESETS`, if the directory identifies the dataset.
    preset_name: str | None = None
    is_synthetic: bool = False
    # Whether `ratings` was passed as events.
    is_implicit: bool = False

    def get_files(self) -> dict[str, InputFile]:
        """Returns each file by its field's name, with a number appended if the field may have several."""
        files_by_role: dict[str, InputFile] = {}
        for role, value in vars(self).items():
            sources = value if isinstance(value, list) else [value]
            on_disk = [source for source in sources if isinstance(source, InputFile | PartitionedInput)]
            files = [file for source in on_disk for file in source.files]
            is_numbered = len(files) > 1 or role == "features"
            files_by_role |= {f"{role} {number}" if is_numbered else role: file for number, file in enumerate(files, 1)}
        return files_by_role


def locate_sources(options: DatasetOptions, in_memory: InMemorySources | None = None) -> DatasetSources:
    """Resolves each path in `options` that `in_memory` does not replace. Downloads a named dataset if it is absent."""
    in_memory = in_memory or InMemorySources()
    features = in_memory.features or _resolve_inputs(options.features)
    # By default, feature files replace the dataset's built-in features.
    dataset_features = "none" if options.dataset_features == "auto" and features else options.dataset_features
    events = in_memory.events or _resolve_inputs(options.events)
    events_label = _format_label(options.events) or "the given events"
    if in_memory.ratings:
        sources = DatasetSources("the given ratings", in_memory.ratings)
    elif options.ratings:
        sources = DatasetSources(_format_label(options.ratings), _resolve_inputs(options.ratings))
    elif events and not options.dataset:
        sources = DatasetSources(events_label, events, is_implicit=True)
    elif options.dataset in (None, "demo"):
        sources = DatasetSources("demo", uses_genres=dataset_features != "none", is_synthetic=True)
    else:
        sources = _locate_movielens(MovieLensDirectory.locate(str(options.dataset), options), dataset_features)
    if events and not sources.is_implicit:
        sources = replace(sources, name=f"{sources.name} with {events_label}", events=events)
    tables: dict[str, Any] = {
        name: getattr(in_memory, name) or next(iter(_resolve_inputs(getattr(options, name))), None)
        for name in _SINGLE_TABLE_OPTIONS
    }
    ignores_people = tables["user_features"] or options.dataset_features == "none"
    return replace(sources, features=features, people=None if ignores_people else sources.people, **tables)


def _list_paths(paths: str | tuple[str, ...] | None) -> list[str]:
    return [paths] if isinstance(paths, str) else list(paths or ())


def _resolve_inputs(paths: str | tuple[str, ...] | None) -> list[Source]:
    return list(map(resolve_input, _list_paths(paths)))


def _format_label(paths: str | tuple[str, ...] | None) -> str:
    return " + ".join("standard input" if path == STANDARD_INPUT else Path(path).name for path in _list_paths(paths))


def _locate_movielens(directory: MovieLensDirectory, dataset_features: str) -> DatasetSources:
    ratings, movies, genome = map(directory.find_file, ("ratings", "movies", "genome"))
    assert ratings
    if dataset_features == "auto":
        dataset_features = "genome" if genome else "genres" if movies else "none"
    for feature_set, file in (("genome", genome), ("genres", movies)):
        if dataset_features in (feature_set, "both") and file is None:
            raise DataError(f"{cite('dataset_features', dataset_features)}: {directory.path} has no {feature_set}.")
    uses_genome = dataset_features in ("genome", "both")
    is_kaggle_20m = ratings.name.startswith("rating.csv") and genome is not None
    preset_name = "ml-20m" if is_kaggle_20m else directory.name.lower()
    return DatasetSources(
        directory.name,
        [ratings],
        movies=movies,
        genome=genome if uses_genome else None,
        tags=directory.find_file("tags") if uses_genome else None,
        people=directory.find_file("people"),
        uses_genres=dataset_features in ("genres", "both"),
        preset_name=preset_name if preset_name in PRESETS else None,
        is_synthetic=any(file.name == SYNTHETIC_MARKER_FILE for file in directory.files),
    )

"""From the files that a paper's authors published to the settings that load one split.

A split that they did not publish as plain tables is extracted into the data directory, once for each content.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_core.config.run_config import RunConfig
from recsys_core.config.study import StudyDataset
from recsys_core.config.study_files import PublishedSplitSpec, StudyFile
from recsys_core.io.files import ByteBuffer
from recsys_core.io.options import ReadOptions, TableSettings
from recsys_core.storage.files import compute_digest, compute_file_sha256, open_atomic

if TYPE_CHECKING:
    from recsys_core.datasets.split_protocols import SplitTables

StudyFilePaths = dict[StudyFile, Path]


def write_if_changed(path: Path, content: ByteBuffer) -> None:
    """An identical file is not rewritten, since another run may be reading it."""
    if not (path.is_file() and path.read_bytes() == content):
        with open_atomic(path) as stream:
            stream.write(content)


def build_split_settings(
    dataset: StudyDataset, split: PublishedSplitSpec, paths: StudyFilePaths, settings: RunConfig
) -> dict[str, Any]:
    """The settings that name the files of `split` and say how to read them."""
    reading = {name: values[0] for name, values in dataset.reading.items()}
    sources = {role: paths[file] for role, file in split.files.items()}
    if split.shuffle or split.masks:
        sources |= _extract_rating_files(split, sources["ratings"], settings)
    elif split.last_event or split.held_out_users or split.user_fold or split.counted_lists:
        # The table settings describe the authors' files, and the extracted ones have a fixed schema.
        table_settings = {name: reading.pop(name) for name in TableSettings.model_fields if name in reading}
        options = ReadOptions(**table_settings, memory=settings.memory)
        extracted = _extract_event_files(split, sources, options, settings)
        sources = {role: path for role, path in sources.items() if role in ("negatives", "features")} | extracted
    if split.feature_matrix:
        sources["features"] = _extract_feature_file(sources["features"], split.feature_matrix, settings)
    files = {role: (str(path),) if role == "features" else str(path) for role, path in sources.items()}
    return {"dataset": None, **reading, **files}


def _get_output_directory(sources: list[Path], settings: RunConfig, *parameters: Any) -> Path:
    return Path(settings.data_dir, "studies", compute_digest(*map(compute_file_sha256, sources), *parameters))


def _extract_rating_files(split: PublishedSplitSpec, source: Path, settings: RunConfig) -> dict[str, Path]:
    directory = _get_output_directory([source], settings, split.shuffle, split.masks)
    paths = {"ratings": directory / "training.txt", "test": directory / "test.txt"}
    if not all(path.is_file() for path in paths.values()):
        from recsys_core.datasets import split_extraction

        if shuffle := split.shuffle:
            contents = split_extraction.split_by_shuffle(source, shuffle.seed, shuffle.test_share, settings.memory)
        elif split.masks:
            contents = split_extraction.split_by_masks(source, **split.masks.model_dump())
        for path, content in zip(paths.values(), contents):
            write_if_changed(path, content)
    return paths


def _extract_event_files(
    split: PublishedSplitSpec, sources: dict[str, Path], options: ReadOptions, settings: RunConfig
) -> dict[str, Path]:
    inputs = [sources[role] for role in ("ratings", "events", "test") if role in sources]
    protocol = split.select_values(("last_event", "held_out_users", "user_fold", "counted_lists"))
    directory = _get_output_directory(inputs, settings, protocol, options.select_values(TableSettings))
    has_fold_in = split.held_out_users or split.user_fold
    paths = {role: directory / f"{role}.parquet" for role in ("events", "test", *["fold_in"] * bool(has_fold_in))}
    if not all(path.is_file() for path in paths.values()):
        for role, table in _build_tables(split, inputs, options).items():
            write_if_changed(paths[role], table.to_parquet(index=False))
    return paths


def _build_tables(split: PublishedSplitSpec, inputs: list[Path], options: ReadOptions) -> SplitTables:
    """`inputs` are the file of events or ratings, and then the test file if `split` has one."""
    from recsys_core.datasets import split_protocols as protocols

    if split.counted_lists:
        events, test = (protocols.read_counted_lists(path, options.memory) for path in inputs)
        return {"events": events, "test": test}
    if split.held_out_users:
        ratings = protocols.read_rating_frame(inputs[0], options)
        return protocols.hold_out_users(ratings, **split.held_out_users.model_dump())
    frames = [protocols.read_event_frame(path, options) for path in inputs]
    if split.last_event:
        return protocols.hold_out_last_event(frames[0])
    assert split.user_fold
    return protocols.hold_out_user_fold(frames[0], frames[1], **split.user_fold.model_dump())


def _extract_feature_file(source: Path, matrix_name: str, settings: RunConfig) -> Path:
    path = _get_output_directory([source], settings, matrix_name) / "features.parquet"
    if not path.is_file():
        from recsys_core.datasets.split_protocols import read_feature_matrix

        write_if_changed(path, read_feature_matrix(source, matrix_name, settings.memory).to_parquet(index=False))
    return path

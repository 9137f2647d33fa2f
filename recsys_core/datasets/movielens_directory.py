"""Finding the files of a MovieLens dataset in a directory or a zip archive."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from recsys_core.datasets.archives import ARCHIVES
from recsys_core.datasets.download import download_archive, get_archive_path
from recsys_core.datasets.options import DatasetOptions
from recsys_core.errors import DataError, SettingsError, cite, format_truncated_list, suggest_name
from recsys_core.io.files import InputFile, list_zip_members

_FILE_NAMES = {
    "ratings": ("ratings.csv", "rating.csv", "ratings.dat", "u.data", "ratings.tsv", "ratings.parquet"),
    "movies": ("movies.csv", "movie.csv", "movies.dat", "u.item"),
    "genome": ("genome-scores.csv", "genome_scores.csv"),
    "tags": ("genome-tags.csv", "genome_tags.csv"),
    "people": ("u.user", "users.dat"),
}
_COMPRESSION_SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zst", ".zip")


@dataclass(frozen=True)
class MovieLensDirectory:
    path: Path
    name: str
    # The ratings file and its siblings.
    files: list[InputFile]

    @staticmethod
    def locate(dataset: str, options: DatasetOptions) -> MovieLensDirectory:
        """The ratings may be at the root or in a subdirectory. A named dataset is downloaded if it is absent."""
        path = _resolve_path(dataset, options)
        directories = _group_files_by_directory(path)
        candidates = [directory for directory, files in directories.items() if _find_by_role("ratings", files)]
        if not candidates:
            expected_names = ", ".join(_FILE_NAMES["ratings"])
            raise DataError(f"{path} has none of {expected_names}. Give other files with {cite('ratings')}.")
        root = PurePosixPath()
        if len(candidates) > 1 and root not in candidates:
            rating_files = (_find_by_role("ratings", directories[directory]) for directory in candidates)
            raise DataError(f"{path} holds several datasets: {format_truncated_list(rating_files)}. Name one of them.")
        directory = root if root in candidates else candidates[0]
        name = directory.name or (path.name if path.is_dir() else path.stem)
        return MovieLensDirectory(path, name, directories[directory])

    def find_file(self, role: str) -> InputFile | None:
        file = _find_by_role(role, self.files)
        return InputFile.from_path(file.path) if file and not file.member else file


def _resolve_path(dataset: str, options: DatasetOptions) -> Path:
    path = Path(dataset)
    if dataset not in ARCHIVES:
        if not path.exists():
            hint = suggest_name(path.name, ["demo", *ARCHIVES])
            raise SettingsError(f"{cite('dataset')}: {dataset} is not a directory, a zip or a dataset's name. {hint}")
        return path
    archive = get_archive_path(dataset, options)
    if archive.exists():
        return archive
    # An extracted copy may be in the data directory or in the working directory.
    extracted = [directory.absolute() for directory in (archive.with_suffix(""), path) if directory.is_dir()]
    return extracted[0] if extracted else download_archive(dataset, options)


def _group_files_by_directory(path: Path) -> dict[PurePosixPath, list[InputFile]]:
    if path.is_dir():
        entries = [entry for pattern in ("*", "*/*") for entry in sorted(path.glob(pattern)) if entry.is_file()]
        files = {entry.relative_to(path).as_posix(): InputFile(entry) for entry in entries}
    else:
        files = {member: InputFile(path, member) for member in list_zip_members(path)}
    directories: dict[PurePosixPath, list[InputFile]] = {}
    for name, file in files.items():
        directories.setdefault(PurePosixPath(name).parent, []).append(file)
    return directories


def _find_by_role(role: str, files: list[InputFile]) -> InputFile | None:
    names = [name + suffix for name in _FILE_NAMES[role] for suffix in _COMPRESSION_SUFFIXES]
    return next((file for name in names for file in files if file.name == name), None)

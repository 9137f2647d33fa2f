"""The preprocessing that a known dataset gets by default."""

from typing import NamedTuple


class CleaningPreset(NamedTuple):
    # The defaults of the options with these names.
    min_ratings: int = 0
    require_features: bool = False
    # Whether the number of items before cleaning includes the catalogue's unrated items.
    counts_unrated_items: bool = False


class DatasetPreset(NamedTuple):
    """The counts, from GroupLens's README, identify the dataset under any file name."""

    rating_count: int
    user_count: int
    cleaning: CleaningPreset


# The protocol of the paper that introduced s_ui, for the MovieLens sets that come with a Tag Genome.
_GENOME_CLEANING = CleaningPreset(min_ratings=20, require_features=True, counts_unrated_items=True)

PRESETS = {
    "ml-20m": DatasetPreset(20_000_263, 138_493, _GENOME_CLEANING),
    "ml-25m": DatasetPreset(25_000_095, 162_541, _GENOME_CLEANING),
}


def find_cleaning_preset(preset_name: str | None, rating_count: int, user_count: int) -> CleaningPreset:
    """Matches a preset by its name or by its counts. Any other dataset is not cleaned by default."""
    for name, preset in PRESETS.items():
        if name == preset_name or (preset.rating_count, preset.user_count) == (rating_count, user_count):
            return preset.cleaning
    return CleaningPreset()

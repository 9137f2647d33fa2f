"""Cleaning presets, and the summary that manifest.json stores."""

import json

import pytest
from support import make_run_config, write_file

from recsys_core.datasets.loading import load_dataset
from recsys_core.datasets.presets import PRESETS, CleaningPreset, DatasetPreset
from recsys_core.datasets.sources import locate_sources
from recsys_core.datasets.summary import DatasetSummary

RATINGS = "userId,movieId,rating\n1,1,5\n1,2,3\n2,1,4\n2,2,1\n3,1,2\n"
MOVIES = "movieId,title,genres\n1,One,Drama\n2,Two,Drama\n3,Unrated,Comedy\n"


def load_summary(directory, **options):
    write_file(f"{directory}/ratings.csv", RATINGS)
    write_file(f"{directory}/movies.csv", MOVIES)
    config = make_run_config(dataset=directory, **options)
    return load_dataset(locate_sources(config), config)[1]


@pytest.mark.parametrize(
    ("directory", "preset_counts", "options", "original", "preprocessed"),
    [
        ("tiny", (0, 0), {}, (5, 3, 3), (4, 2, 2)),
        ("renamed", (5, 3), {}, (5, 3, 3), (4, 2, 2)),
        ("tiny", (0, 0), {"min_ratings": 0}, (5, 3, 3), (5, 3, 2)),
        ("other", (0, 0), {}, (5, 3, 2), (5, 3, 2)),
    ],
)
def test_a_preset_applies_by_name_or_counts(monkeypatch, directory, preset_counts, options, original, preprocessed):
    cleaning = CleaningPreset(min_ratings=2, counts_unrated_items=True)
    monkeypatch.setitem(PRESETS, "tiny", DatasetPreset(*preset_counts, cleaning))
    summary = load_summary(directory, **options)
    assert (summary.original.to_tuple(), summary.preprocessed.to_tuple()) == (original, preprocessed)


def test_the_summary_round_trips_under_the_manifest_keys():
    summary = load_summary("other")
    stored = json.loads(json.dumps(summary.to_dict()))
    assert " ".join(stored) == (
        "original preprocessed test_ratings features items_with_features genome_edition traits trait_recipe content "
        "only_events events has_timestamps repeats columns integer_ids usual"
    )
    assert DatasetSummary.from_dict(stored) == summary

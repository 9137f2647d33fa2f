"""The histories that a given test set's users are scored from, if those users are absent from training."""

from dataclasses import replace

from recsys_core.data.dataset import Dataset, InteractionTable
from recsys_core.data.vocabulary import Vocabulary
from recsys_core.datasets import interactions
from recsys_core.datasets.sources import DatasetSources
from recsys_core.errors import SettingsError, cite
from recsys_core.io.options import ReadOptions
from recsys_core.io.sources import TimestampPolicy


def read_histories(
    sources: DatasetSources, options: ReadOptions, timestamp_policy: TimestampPolicy, training: InteractionTable
) -> InteractionTable:
    """Reads `sources.fold_in` with the columns of `training`."""
    if not sources.test:
        raise SettingsError(
            f"{cite('fold_in')} holds the histories of a test set's users. Give that with {cite('test')}."
        )
    if not training.is_implicit:
        raise SettingsError(f"{cite('fold_in')} holds events, so the training data must be {cite('events')} alone.")
    return interactions.read_test_set(replace(sources, test=sources.fold_in), options, timestamp_policy, training)


def attach_histories(dataset: Dataset, histories: InteractionTable, test: InteractionTable, overlap: str) -> Dataset:
    """Attaches `histories` and `test`. The policy `overlap` covers the test pairs in `histories` too."""
    log = histories.reindex_log(Vocabulary(dataset.user_ids), Vocabulary(dataset.item_ids))
    known_pairs, _ = dataset.ratings.concatenate_entries(log.positive_pairs.matrix)
    with_test = interactions.attach_test_set(replace(dataset, ratings=known_pairs), test, overlap)
    return replace(with_test, ratings=dataset.ratings, fold_in_log=log)

"""The sequential models against reference implementations, on seeded random logs with repeats and baskets."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import fit_test_model

from recsys_core.data.event_log import EventLog
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.common.top_n import compute_top_n_matrix, iter_top_n
from recsys_core.models.sequential import transitions
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.npz import CorruptFileError

RULES = {"model": "sequential-rules", "window": 4, "history_length": 5, "history_power": 1.5}
PCTM = {"model": "pctm", "window": 6, "smoothing": 9, "popularity_power": -0.1, "history_length": 8}
PCTM |= {"history_decay": 0.6, "head_length": 3, "tail_weight": 0.3}
TIFU = {"model": "tifu-knn", "k": 4, "basket_groups": 3, "basket_decay": 0.8, "group_decay": 0.6, "own_weight": 0.4}
TRANSITION_PARAMS = [
    {"model": "markov"},
    {"model": "markov", "count_repeats": True, "skip_latest": 1},
    RULES | {"distance_weighting": "log", "idf_scaling": True},
    RULES | {"distance_power": 2, "model_size": 3, "count_repeats": True},
    PCTM | {"distance_weighting": "geometric", "distance_decay": 0.7, "skip_latest": 2},
    PCTM | {"distance_power": 0.5, "head_length": 8, "count_repeats": True},
    PCTM | {"distance_power": 1, "history_length": 30},  # Dense on the smaller catalogue.
]


def make_sequences(seed, item_count, user_count=30):
    """The first user has no event, and neither has the last item."""
    rng = np.random.default_rng(seed)
    return [[], *(rng.integers(item_count - 1, size=rng.integers(1, 16)).tolist() for _ in range(user_count - 1))]


def make_training(sequences, item_count, times=None):
    users = np.repeat(np.arange(len(sequences)), list(map(len, sequences)))
    items = np.array([item for sequence in sequences for item in sequence])
    log = EventLog.from_rows(users, items, np.ones(len(items)), (len(sequences), item_count), times)
    return TrainingSet(log.positive_pairs.matrix, RatingScale(0, 1), log=log, is_implicit=True)


def score_all_users(model, user_count, item_count):
    return model.score_users(np.arange(user_count), (user_count, item_count))


def compute_distance_weight(distance, params):
    if params.get("distance_weighting") == "log":
        return 1 / np.log10(distance + 1.7)
    if params.get("distance_weighting") == "geometric":
        return params["distance_decay"] ** (distance - 1)
    return distance ** -params.get("distance_power", 1)


def compute_reference_weights(sequences, item_count, params):
    """W and the item scores."""
    counted = [sequence[: max(len(sequence) - params.get("skip_latest", 0), 0)] for sequence in sequences]
    weights, item_counts = (
        np.zeros((item_count, item_count)),
        np.bincount(np.concatenate(counted).astype(int), minlength=item_count),
    )
    for sequence in counted:
        terms = defaultdict(list)
        for index, source in enumerate(sequence):
            for distance, target in enumerate(sequence[index + 1 :][: params.get("window", 1)], 1):
                terms[source, target].append(compute_distance_weight(distance, params))
        for pair, values in terms.items():
            weights[pair] += sum(values) if params.get("count_repeats") else max(values)
    if "model_size" in params:
        for row in weights:
            row[np.argsort(-row.round(6), kind="stable")[params["model_size"] :]] = 0
    if params.get("idf_scaling"):
        idf = np.log(len(sequences) / item_counts[item_counts > 0])
        weights[item_counts > 0] *= ((idf - idf.min()) / np.ptp(idf))[:, None]
    if params["model"] == "pctm":
        weights = np.log(1 + weights * len(set().union(*sequences)) / params["smoothing"])
    return weights, params.get("popularity_power", 0) * np.log(1 + item_counts)


def compute_reference_scores(sequence, weights, item_scores, params):
    history = sequence[::-1][: params.get("history_length", 1)]
    recency = np.arange(1.0, len(history) + 1) ** -params.get("history_power", 0)
    if params["model"] == "pctm" and history:
        head = params["history_decay"] ** np.arange(min(params["head_length"], len(history)))
        recency, tail_length = head / head.sum(), len(history) - len(head)
        if tail_length:
            recency = [*recency * (1 - params["tail_weight"]), *[params["tail_weight"] / tail_length] * tail_length]
    return item_scores + sum(weight * weights[item] for weight, item in zip(recency, history))


@pytest.mark.parametrize("params", TRANSITION_PARAMS)
@pytest.mark.parametrize(("seed", "item_count"), [(0, 9), (1, 37), (2, 300)])
def test_transition_scores_and_explanations_match_the_reference(params, seed, item_count, monkeypatch):
    monkeypatch.setattr(transitions, "_TRANSITIONS_PER_TASK", 100)
    sequences, new_sequences = make_sequences(seed, item_count), make_sequences(seed + 10, item_count, 5)
    model = fit_test_model(make_training(sequences, item_count), **params)
    reference = compute_reference_weights(sequences, item_count, params)
    folded_in = model.fold_in_users(make_training(new_sequences, item_count))
    for scorer, histories in ((model, sequences), (folded_in, new_sequences)):
        expected = [compute_reference_scores(history, *reference, params) for history in histories]
        assert_allclose(score_all_users(scorer, len(histories), item_count), expected, atol=1e-5)
        for user in (0, 1):
            sums = [sum(term.value for term in terms) for terms in scorer.explain(user, np.arange(9))]
            assert_allclose(sums, expected[user][:9], atol=1e-5)
    assert_allclose(model.compute_item_similarities(np.arange(item_count)), reference[0], atol=1e-5)


@pytest.mark.parametrize("params", TRANSITION_PARAMS)
def test_an_attribution_is_the_loss_of_score_without_the_item(params):
    sequences = make_sequences(3, 9)
    model = fit_test_model(make_training(sequences, 9), **params)
    reference, pairs = compute_reference_weights(sequences, 9, params), CsrMatrix.from_dense(np.ones((30, 9)))
    (attributions,) = model.compute_attributions(pairs)
    assert np.count_nonzero(attributions.values) > 30
    for pair, rank in np.argwhere(attributions.values):
        sequence, source = sequences[pair // 9], attributions.indices[pair, rank]
        histories = sequence, [item for item in sequence if item != source]
        full, ablated = (compute_reference_scores(history, *reference, params)[pair % 9] for history in histories)
        assert attributions.values[pair, rank] == pytest.approx(full - ablated, abs=1e-5)


@pytest.mark.parametrize("params", TRANSITION_PARAMS[::2])
@pytest.mark.parametrize(("item_count", "n"), [(9, 9), (150, 3), (900, 5)])
def test_sparse_selection_gives_the_lists_and_bits_of_dense_selection(params, item_count, n):
    training = make_training(make_sequences(4, item_count, 130), item_count)
    model, rng, users = fit_test_model(training, **params), np.random.default_rng(0), np.arange(130)
    offsets = np.where(rng.random(item_count) < 0.2, -np.inf, 0).astype(np.float32)
    arguments = model, training.seen, users, n, offsets, rng.integers(3, size=item_count)
    (actual,), (expected,) = iter_top_n(*arguments), iter_top_n(*arguments, with_mean_scores=True)
    assert_array_equal(actual[:5], expected[:5])
    top_items = compute_top_n_matrix(*arguments)
    assert_array_equal(top_items[top_items >= 0], expected.items)


def compute_reference_vector(baskets, item_count):
    vectors = [np.isin(np.arange(item_count), basket) * 0.8**age for age, basket in enumerate(baskets[::-1])]
    # `array_split` makes its first groups the larger ones, and `vectors` is newest first.
    groups = np.array_split(vectors, min(len(baskets), 3))[::-1]
    return sum(0.6 ** (3 - number) * group.mean(axis=0) for number, group in enumerate(groups, 1)) / len(groups)


@pytest.mark.parametrize(("seed", "item_count", "k"), [(0, 9, 4), (1, 40, 1), (2, 40, 4), (3, 40, 99)])
def test_tifu_knn_matches_the_reference(seed, item_count, k):
    sequences, rng = make_sequences(seed, item_count), np.random.default_rng(seed)
    times = [np.sort(rng.integers(12, size=len(sequence))) for sequence in sequences]
    baskets = [
        [np.array(items)[stamps == time] for time in np.unique(stamps)] for items, stamps in zip(sequences, times)
    ]
    vectors = np.array([compute_reference_vector(user_baskets, item_count) for user_baskets in baskets[1:]])
    everyone = make_training(sequences, item_count, np.concatenate(times))
    model = fit_test_model(everyone.select_users(np.arange(20)), **TIFU | {"k": k}).fold_in_users(everyone)
    actual = score_all_users(model, 30, item_count)
    assert not actual[0].any()
    for user, vector in enumerate(vectors, 1):
        nearest = np.argsort(np.linalg.norm(vectors[:19] - vector, axis=1).round(7), kind="stable")[:k]
        assert_allclose(actual[user], 0.4 * vector + 0.6 * vectors[nearest].mean(axis=0), atol=1e-6)
    sums = [sum(term.value for term in terms) for terms in model.explain(25, np.arange(9))]
    assert_allclose(sums, actual[25, :9], atol=1e-6)


def test_a_bot_counts_as_one_user():
    training = make_training([[0, 1] * 25_000, [0, 2], [0, 2], [0]], 3)
    assert score_all_users(fit_test_model(training, model="markov"), 4, 3)[3].tolist() == [0, 1, 2]
    assert score_all_users(fit_test_model(training, model="markov", count_repeats=True), 4, 3)[3, 1] == 25_000


@pytest.mark.parametrize("params", [RULES | {"idf_scaling": True}, PCTM])
def test_scores_are_finite_if_no_event_is_counted(params):
    model = fit_test_model(make_training([[0, 1], [1]], 3), **params, skip_latest=5)
    assert not score_all_users(model, 2, 3).any()


def test_fields_that_kernels_index_by_are_validated():
    training = make_training(make_sequences(0, 9), 9)
    pctm, tifu = fit_test_model(training, **PCTM), fit_test_model(training, **TIFU)
    corrupt_records = {
        "weights": replace(pctm, weights=CsrMatrix.create_empty(8, 9)),
        "length": replace(pctm.recency, length=-1),
        "training_vectors": replace(tifu, training_vectors=CsrMatrix.create_empty(30, 10)),
        "k is 0": replace(tifu, k=0),
    }
    for message, record in corrupt_records.items():
        with pytest.raises(CorruptFileError, match=message):
            record.validate()

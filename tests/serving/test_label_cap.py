"""The cap on items per label, and the filters of `best`."""

from collections import Counter
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from support import get_cli_error, make_frames, normalise_whitespace, run_cli, run_cli_json, write_file

import recsys_core
from recsys_core.data.sparse import CsrMatrix
from recsys_core.serving.label_cap import LabelCap

RATINGS, _ = make_frames()
BRANDS = {f"i{index}": [f"b{index % 5}"] for index in range(40)}
GENRES = {f"i{index}": [f"g{index % 7}", f"h{index % 4}"] for index in range(40)}
FEATURES = pd.DataFrame(
    [(item, BRANDS[item][0], "|".join(GENRES[item])) for item in BRANDS], columns=["item", "brand", "genres"]
)
LABELS_BY_COLUMN = {"brand": BRANDS, "Genres": GENRES, None: {item: BRANDS[item] + GENRES[item] for item in BRANDS}}


@cache
def get_trained_model(name):
    return recsys_core.train(RATINGS, FEATURES, model=name)


def apply_reference_cap(ranking, labels_by_item, max_count, length):
    listed, counts = [], Counter()
    for item in ranking:
        if all(counts[label] < max_count for label in labels_by_item[item]):
            listed.append(item)
            counts.update(labels_by_item[item])
    return listed[:length]


@pytest.mark.parametrize("seed", range(20))
def test_the_selection_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    item_count, length, max_count = 150, int(rng.integers(1, 15)), int(rng.integers(1, 4))
    has_label = rng.random((item_count, 6)) < rng.uniform(0.1, 0.9, 6)
    is_seen, item_counts = rng.random((9, item_count)) < 0.2, rng.integers(3, size=item_count)
    scores = rng.integers(-3, 4, (5, item_count)).astype(np.float32)
    offsets = np.where(rng.random(item_count) < 0.1, -np.inf, 0).astype(np.float32)
    users, by_item, original_scores = np.array([0, 2, 3, 6, 8]), CsrMatrix.from_dense(has_label), scores.copy()
    cap = LabelCap(max_count, by_item, by_item.transpose())
    actual = cap.select_top_items(scores, offsets, item_counts, users, CsrMatrix.from_dense(is_seen), length)
    labels_by_item = [np.flatnonzero(row).tolist() for row in has_label]
    for row, user in enumerate(users):
        order = np.lexsort((-item_counts, -scores[row]))
        ranking = order[~is_seen[user, order] & (offsets[order] == 0)]
        expected = apply_reference_cap(ranking, labels_by_item, max_count, length)
        assert actual[row].tolist() == expected + [-1] * (length - len(expected))
    assert (scores == original_scores).all()


@pytest.mark.parametrize("column", LABELS_BY_COLUMN)
@pytest.mark.parametrize("name", ["ease", "svd"])
def test_capped_lists_skip_only_the_items_over_the_cap(name, column):
    model, cap, candidates = get_trained_model(name), {"max_per_label": 2, "cap_column": column}, list(BRANDS)[5:30]
    for key, length, capped, uncapped in (
        ("user", 7, model.recommend(n=7, reasons=True, **cap), model.recommend(n=99)),
        ("user", None, model.recommend(candidates=candidates, **cap), model.recommend(candidates=candidates)),
        ("like", 7, model.similar(n=7, **cap), model.similar(n=99)),
    ):
        for _, ranking in islice(uncapped.groupby(key), 5):
            actual = capped[capped[key] == ranking[key].iloc[0]]
            expected = apply_reference_cap(ranking["item"], LABELS_BY_COLUMN[column], 2, length)
            assert list(actual["item"]) == expected
            assert list(actual["rank"]) == list(range(1, len(expected) + 1))
            assert list(actual.score) == list(ranking.score[ranking["item"].isin(expected)])


PAIRS = pd.DataFrame({"user": ["u3", "u9", "new"] * 10, "item": list(BRANDS)[:30]})


@pytest.mark.parametrize(
    "options",
    [
        {"only": list(BRANDS)[::2], "n": 4},
        {"only": pd.Series(list(BRANDS)[::3]), "exclude": {"i3", " i6 "}},
        {"exclude": [], "label": ["g1"]},
        {"candidates": list(BRANDS)},
        {"candidates": np.array(list(BRANDS)), "max_per_label": 1, "cap_column": "brand"},
        {"candidates": PAIRS, "include_seen": True},
        {"exclude": PAIRS, "max_per_label": 3},
        {"only": ["i1"], "exclude": ["i1"]},
    ],
)
def test_best_filters_as_recommend_does(options):
    model, history = get_trained_model("svd"), {"i7": 5, "i30": 1}
    for user, user_history in (("u3", None), ("nobody", None), ("u3", history), (None, history)):
        frame = model.recommend(user or "new", history=user_history, **options)
        best = model.best(user, history=user_history, **options)
        assert (best.items, best.scores.tolist()) == (list(frame["item"]), list(frame.score))


def test_best_reports_invalid_options_by_their_keywords():
    model = get_trained_model("ease")
    with pytest.warns(recsys_core.UrsimWarning, match="'unknown'"):
        assert model.best("nobody", only=["i1", "unknown"]).items == ["i1"]
    for options, message in (
        ({"only": ["unknown"]}, "no item 'unknown'"),
        ({"max_per_label": 0}, r"max_per_label=\.\.\. must be an integer"),
        ({"max_per_label": 1.5}, "must be an integer"),
        ({"cap_column": "brand"}, "needs max_per_label="),
        ({"include_seen": "view"}, r"include_seen=\.\.\.: the data has no event type"),
    ):
        with pytest.raises(recsys_core.UrsimError, match=message):
            model.best("u3", **options)


def test_the_command_caps_lists():
    model, cap = get_trained_model("ease"), {"max_per_label": 1, "cap_column": "genres"}
    model.save("m")
    for query, expected in (
        ("recommend m --user u3", model.recommend("u3", **cap)),
        ("similar m --item i9", model.similar("i9", **cap)),
    ):
        assert run_cli_json(f"{query} --max-per-label 1 --cap-column genres") == expected.to_dict("records")
    error = get_cli_error("recommend m --user u3 --max-per-label 1 --cap-column colour", 3)
    assert "labels from 'brand'" in normalise_whitespace(error)


def test_the_columns_do_not_depend_on_the_rows():
    get_trained_model("svd").save("m")
    for user in ("u3", "nobody"):
        pairs = write_file("pairs.csv", f"user,item\n{user},i1\n")
        for output_format in ("table", "csv"):
            headers = [
                run_cli(f"{query} --format {output_format}").stdout.strip().splitlines()[0].replace(",", " ").split()
                for query in (f"recommend m --user {user}", f"predict m --pairs {pairs}")
            ]
            title = ["title"] * (output_format == "csv")
            assert headers[0] == ["user", "rank", "item", *title, "prediction", "score", "ratings", "fallback"]
            assert headers[1] == ["user", "item", "prediction", "fallback"]

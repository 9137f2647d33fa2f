"""The blend on timed events: trends, repeats, and validation on a later window."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import recsys_core
from recsys_core.data.event_log import EventLog
from recsys_core.data.interactions import UserInteractions
from recsys_core.models.blend.repeats import RepeatInputs, compute_pair_features

DAY, START = 86_400, 1_704_067_200  # 2024-01-01


def draw_shop_log():
    """Synthetic events over 180 days. Half are on a user's favourites, and half on items that sell for a month."""
    rng = np.random.default_rng(0)
    days, users = np.sort(rng.uniform(0, 180, 7000)), rng.integers(300, size=7000)
    favourites, seasonal = (7 * users + rng.integers(3, size=7000)) % 60, 60 + days // 3 + rng.integers(10, size=7000)
    items = np.where(rng.random(7000) < 0.5, favourites, seasonal).astype(int)
    return pd.DataFrame({"user": users, "item": items, "timestamp": START + (days * DAY).astype(int)})


LOG = draw_shop_log()


@cache
def train_blend():
    return recsys_core.train(events=LOG)


def test_pair_features_match_a_reference():
    rng = np.random.default_rng(1)
    rows = sorted(zip(*(rng.integers(high, size=60).tolist() for high in (4, 20, 6))), key=lambda row: row[:2])
    users, days, items = map(np.array, zip(*rows))
    weights, types = rng.integers(1, 4, 60), rng.integers(2, size=60).astype(np.uint16)
    log = EventLog.from_rows(users, items, weights, (5, 6), START + DAY * days, None, types, ["buy", "view"])
    inputs = RepeatInputs(np.arange(6, dtype=np.float32), START + 25 * DAY, ["view"])
    expected = []
    for user, item in sorted(set(zip(users, items))):
        user_events, events = np.flatnonzero(users == user), np.flatnonzero((users == user) & (items == item))
        user_days, last = set(days[user_events]), events[-1]
        later_baskets = [sum(day > days[event] for day in user_days) for event in events]
        counts = [math.log(len(events)), min(len(events) / len(user_days), 1), math.log(weights[events].mean())]
        user_sizes = [math.log(len(user_days)), math.log(len(set(items[user_events])))]
        gaps = [math.log1p(25 - days[last]), math.log1p((max(user_days) - days[last]) * 1440) / 4]
        ranks = [math.log1p(later_baskets[-1]), later_baskets[-1] == 0, sum(0.5 ** (user_events[-1] - events))]
        decayed = [sum(0.5 ** ((25 - days[events]) / half_life)) for half_life in (7, 30, 120)]
        decayed += [sum(decay**count for count in later_baskets) for decay in (0.5, 0.9)]
        expected.append([1, *counts, *user_sizes, *gaps, *ranks, item, *np.sqrt(decayed), types[last]])
    assert_allclose(compute_pair_features(UserInteractions.from_log(log), inputs), expected, atol=1e-5)


def test_it_beats_the_simple_rules_on_a_later_period():
    settings = {"split": "time", "test_period": "14d", "include_seen": True}
    blend, *rules = recsys_core.evaluate(
        events=LOG, model=["blend", "user-frequency", "recent-popularity"], **settings
    ).ndcg
    assert blend > 1.05 * max(rules)


def test_items_fade_after_their_season():
    items = train_blend().recommend(n=3)["item"]
    assert items.between(60, 100).mean() < 0.01 < LOG.item.between(60, 100).mean() / 10


def test_one_file_serves_new_items_and_repeats():
    train_blend().save("model.ursim")
    model, history = recsys_core.load("model.ursim"), LOG[LOG.user == 5]
    all_items = model.recommend(5, n=200, include_seen=True)
    new_items = all_items[~all_items["item"].isin(history.item)]
    assert (
        new_items[["item", "score"]].to_numpy().tolist()
        == model.recommend(5, n=200)[["item", "score"]].to_numpy().tolist()
    )
    assert history.item.mode()[0] in all_items["item"][:5].tolist()
    folded_in = model.recommend(n=200, history=history.assign(user=999), include_seen=True)
    assert folded_in.score.tolist() == all_items.score.tolist()
    assert model.recommend(include_seen=True, n=5).query("user == 5").score.tolist() == all_items.score[:5].tolist()


def test_a_repeat_is_explained_by_the_users_events_on_it():
    model, history = train_blend(), LOG[LOG.user == 5]
    rows = model.recommend(5, n=10, include_seen=True, reasons=True)
    row = rows[rows["item"].isin(history.item)].iloc[0]
    assert f"you chose {row['item']}" in row.reasons
    assert model.explain(5, row["item"], score=True).value.sum() == pytest.approx(row.score, abs=1e-4)
    ablated = model.best(n=200, history=history[history.item != row["item"]].assign(user=999), include_seen=True)
    assert ablated.scores[ablated.items.index(row["item"])] < row.score


def test_inspect_reports_the_later_window_beside_the_simple_rules():
    summary = {name.removeprefix("held out: "): value for name, value in train_blend().inspect().items()}
    window_start = LOG.timestamp[LOG.timestamp > LOG.timestamp.max() - 28 * DAY].min()
    assert summary["everything from"].startswith(str(pd.Timestamp(window_start, unit="s").date()))
    rows = recsys_core.evaluate(events=LOG, model="user-frequency", split="time", test_period="28d", include_seen=True)
    assert summary["nDCG@10 with repeats, of user frequency"] == pytest.approx(rows.ndcg_warm[0], abs=0.03)
    assert summary["nDCG@10 with repeats"] > summary["nDCG@10 with repeats, of user frequency"]
    assert summary["nDCG@10 of recent popularity"] > summary["nDCG@10 of popularity alone"]

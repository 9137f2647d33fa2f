"""Reference implementations of the kernels: slow, dense and in float64, transcribed from docs/method.md.

The ratings `r` have shape (user count, item count), with NaN where there is none. The features `q` have a row per item.
"""

import numpy as np


def fit_als(r, s=None, denominator=None, epochs=10, lambda_user=15, lambda_item=10, mu=None):
    is_rated, mu = ~np.isnan(r), mu or np.nanmean(r)
    b_u, b_i, omega = np.zeros((len(r), 1)), np.zeros(r.shape[1]), 0.0
    s = np.zeros(r.shape) if s is None else s
    for _ in range(epochs):
        b_i = np.nansum(r - mu - b_u - omega * s, axis=0) / (lambda_item + is_rated.sum(axis=0))
        b_u = (np.nansum(r - mu - b_i - omega * s, axis=1) / (lambda_user + is_rated.sum(axis=1)))[:, None]
        omega = np.nansum(s * (r - mu - b_u - b_i)) / (denominator or 1)
    return mu + b_u + b_i + omega * s


def fit_sgd(r, s=None, epochs=20, rate=0.005, regularisation=0.02, mu=None):
    mu, b_u, b_i, omega = mu or np.nanmean(r), np.zeros(len(r)), np.zeros(r.shape[1]), 0.0
    s = np.zeros(r.shape) if s is None else s
    for _ in range(epochs):
        for u, i in np.argwhere(~np.isnan(r)):
            e = r[u, i] - mu - b_u[u] - b_i[i] - omega * s[u, i]
            b_u[u] += rate * (e - regularisation * b_u[u])
            b_i[i] += rate * (e - regularisation * b_i[i])
            omega += rate * (e * s[u, i] - regularisation * omega)
    return mu + b_u[:, None] + b_i + omega * s


def divide_or_zero(numerator, denominator):
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0)


def compute_cosine(x, y):
    return float(divide_or_zero(x @ y, np.sqrt((x @ x) * (y @ y))))


def compute_pearson(x, y):
    return compute_cosine(x - x.mean(), y - y.mean()) if len(x) and np.ptp(x) > 1e-9 and np.ptp(y) > 1e-9 else 0.0


MEASURES = {"cosine": compute_cosine, "pearson": compute_pearson}


def compute_profiles(r, q, kind, baseline, scale=None):
    low, high = scale or (np.nanmin(r), np.nanmax(r))
    if kind == "norm":
        return divide_or_zero(np.nan_to_num((r - low) / (high - low)) @ q, (~np.isnan(r)).sum(axis=1, keepdims=True))
    z = np.nan_to_num(r - baseline)
    if kind == "biased":
        return divide_or_zero(z @ q, abs(z).sum(axis=1, keepdims=True))
    return divide_or_zero(z @ (q * abs(q)), abs(z) @ abs(q))


def compute_s_ui(r, q, kind, measure, baseline, scale=None):
    return np.array([[MEASURES[measure](p, item) for item in q] for p in compute_profiles(r, q, kind, baseline, scale)])


def fit_biases_for_omega(r, q, kind, optimizer, omega, scale):
    """b_ui with omega fixed: the optimiser is run on the targets r - omega s, around the mean of r."""
    fit = {"als": fit_als, "sgd": fit_sgd}[optimizer]
    is_rated, mu, plain = ~np.isnan(r), np.nanmean(r), fit(r)
    p = compute_profiles(r, q, kind, plain, scale)
    s = compute_s_ui(r, q, kind, "pearson", plain, scale)
    b_ui = fit(r - omega * s, mu=mu) + omega * s
    # An unrated item gets the rating-weighted mean of the change in b_i that cancels omega s.
    shifts = (b_ui - omega * s - plain)[0]
    is_unrated = ~is_rated.any(axis=0)
    b_ui[:, is_unrated] += np.average(shifts, weights=is_rated.sum(axis=0)) - shifts[is_unrated]
    is_defined = np.outer(np.ptp(p, axis=1) > 1e-9, np.ptp(q, axis=1) > 1e-9)
    return np.where(is_defined, b_ui, plain)


def compute_means(r, axis):
    counts = (~np.isnan(r)).sum(axis=axis, keepdims=True)
    return np.where(counts > 0, divide_or_zero(np.nansum(r, axis=axis, keepdims=True), counts), np.nanmean(r))


def compute_similarities(r, name, q=None, norm="co-rated", shrinkage=100, rating_unit=1):
    """Between the columns of r."""
    if name.startswith("content-"):
        return np.array([[MEASURES[name.removeprefix("content-")](x, y) for y in q] for x in q])
    r = r - {
        "correlation": compute_means(r, 0),
        "adjusted-cosine": compute_means(r, 1),
        "pearson-baseline": fit_als(r),
    }.get(name, 0)

    def compare_columns(x, y):
        is_co_rated = ~np.isnan(x + y)
        n = is_co_rated.sum()
        if name == "pearson":
            return compute_pearson(x[is_co_rated], y[is_co_rated])
        if name == "msd":
            return 1 / (np.mean(((x - y)[is_co_rated] / rating_unit) ** 2) + 1) if n else 0
        if name == "pearson-baseline":
            return compute_cosine(x[is_co_rated], y[is_co_rated]) * (n - 1) / (n - 1 + shrinkage)
        return (
            compute_cosine(np.nan_to_num(x), np.nan_to_num(y))
            if norm == "whole"
            else compute_cosine(x[is_co_rated], y[is_co_rated])
        )

    return np.array([[compare_columns(x, y) for y in r.T] for x in r.T])


def predict_knn(r, similarities, k, baseline, rule="baseline", negative=False, model_size=None, symmetric=False):
    predictions, similarities = baseline.copy(), similarities.astype(np.float32).astype(float)
    ranked_neighbours = [
        [j for j in np.argsort(-s, kind="stable") if j != i and (abs(s[j]) if negative else s[j]) > 1e-6]
        for i, s in enumerate(similarities)
    ]
    top_neighbours = [set(neighbours[:model_size]) for neighbours in ranked_neighbours]
    for i, s in enumerate(similarities):
        neighbours = [
            j for j in ranked_neighbours[i] if j in top_neighbours[i] or (symmetric and i in top_neighbours[j])
        ]
        for u, is_rated in enumerate(~np.isnan(r[:, neighbours])):
            rated_neighbours = np.array(neighbours, int)[is_rated][:k]
            if not len(rated_neighbours):
                continue
            values = r[u, rated_neighbours] - (baseline[u, rated_neighbours] if rule == "baseline" else 0)
            if rule == "regression":
                values = [predict_by_regression(r[:, i], r[:, j], r[u, j]) for j in rated_neighbours]
            mean = s[rated_neighbours] @ values / abs(s[rated_neighbours]).sum()
            predictions[u, i] = mean + (baseline[u, i] if rule == "baseline" else 0)
    return predictions


def predict_by_regression(target, source, value):
    is_co_rated = ~np.isnan(target + source)
    if not is_co_rated.any():
        return value
    if np.ptp(source[is_co_rated]) == 0:
        return target[is_co_rated].mean()
    return np.polyval(np.polyfit(source[is_co_rated], target[is_co_rated], 1), value)


def run_svd_epoch(samples, p, q, b_u, b_i, rate, regularisation, y=None, rated=None):
    """Koren's updates in place, one rating at a time. With `y` it is SVD++, which updates every y_j at every rating."""
    for u, i, residual in samples:
        root = np.sqrt(len(rated[u])) if y is not None else 1
        user_vector = p[u] + (y[rated[u]].sum(axis=0) / root if y is not None else 0)
        e, q_i = residual - b_u[u] - b_i[i] - user_vector @ q[i], q[i].copy()
        b_u[u] += rate * (e - regularisation * b_u[u])
        b_i[i] += rate * (e - regularisation * b_i[i])
        q[i] += rate * (e * user_vector - regularisation * q[i])
        p[u] += rate * (e * q_i - regularisation * p[u])
        if y is not None:
            y[rated[u]] += rate * (e * q_i / root - regularisation * y[rated[u]])


def run_svdpp_block(users, samples, p, q, b_u, b_i, rate, regularisation, y, rated, y_copies, pending_updates, block):
    """Each user has a copy of the y_j, and the pending decay and update that the copy has accumulated.

    A visit first reads the shared y_j of the block's items, and afterwards applies the user's decay and update to them.
    """
    for u in users:
        items = np.intersect1d(rated[u], block)
        decay, update = pending_updates[u]
        y_copies[u][items] = decay[items] * y[items] + update[items]
    for sample in samples:
        u, step_decay = sample[0], 1 - rate * regularisation
        before = y_copies[u].copy()
        run_svd_epoch([sample], p, q, b_u, b_i, rate, regularisation, y_copies[u], rated)
        pending_updates[u] = (
            step_decay * pending_updates[u][0],
            step_decay * pending_updates[u][1] + y_copies[u] - step_decay * before,
        )
    for u in users:
        items = np.intersect1d(rated[u], block)
        decay, update = pending_updates[u]
        y[items] = decay[items] * y[items] + update[items]
        decay[items], update[items] = 1, 0


def compute_gaussian_posterior(regressors, targets, weights, prior_mean, prior_precision):
    """The mean and the precision."""
    precision = prior_precision + (regressors.T * weights) @ regressors
    return np.linalg.solve(precision, prior_precision @ prior_mean + (regressors.T * weights) @ targets), precision


def select_top_n(scores, r, n):
    counts = (~np.isnan(r)).sum(axis=0)
    unrated = [np.flatnonzero(np.isnan(row)).tolist() for row in r]
    return [
        sorted(items, key=lambda i: (-user_scores[i], -counts[i], i))[:n] for user_scores, items in zip(scores, unrated)
    ]

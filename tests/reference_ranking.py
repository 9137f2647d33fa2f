"""Reference implementations of the ranking models, on a dense 0/1 matrix b. Each `score_` returns all users' scores."""

import numpy as np


def compute_power_or_zero(counts, exponent):
    return np.array([count**exponent if count else 0.0 for count in counts])


def scale_by_degrees(matrix, b, row_exponent=0, column_exponent=0):
    """D_u^row_exponent matrix D_i^column_exponent, with the degrees of b."""
    row_scales = compute_power_or_zero(b.sum(1), row_exponent)
    return row_scales[:, None] * matrix * compute_power_or_zero(b.sum(0), column_exponent)


def truncate_rows(matrix, k):
    truncated = np.zeros_like(matrix)
    for row, values in enumerate(matrix):
        largest = np.argsort(-values.round(9), kind="stable")[:k]
        truncated[row, largest] = values[largest]
    return truncated


def score_ease(b, ridge):
    p = np.linalg.inv(b.T @ b + ridge * np.eye(b.shape[1]))
    return b @ (np.eye(len(p)) - p / p.diagonal())


def score_rp3beta(b, k, alpha, beta):
    w = scale_by_degrees(b, b, column_exponent=-alpha).T @ scale_by_degrees(b, b, -alpha, -beta)
    np.fill_diagonal(w, 0)
    w = truncate_rows(w, k)
    return b @ truncate_rows((w * compute_power_or_zero(w.sum(1), -1)[:, None]).T, k).T


def apply_weighting(m, weighting):
    idf, lengths = np.log(len(m) / (1 + (m != 0).sum(0))), m.sum(1, keepdims=True) / m.sum(1).mean()
    if weighting == "tf-idf":
        return np.sqrt(m) * idf
    return 2.2 * m * idf / (m + 1.2 * (0.25 + 0.75 * lengths)) if weighting == "bm25" else m


def divide_or_zero(numerators, denominators):
    return numerators / np.where(denominators > 1e-12, denominators, np.inf)


def compute_similarities(rows, shrinkage=0, normalise=True):
    norms = np.linalg.norm(rows, axis=1)
    similarities = divide_or_zero(rows @ rows.T, np.outer(norms, norms) + shrinkage) if normalise else rows @ rows.T
    np.fill_diagonal(similarities, 0)
    return np.where(similarities > 1e-12, similarities, 0)


def find_neighbours(rows, k, **options):
    """Column i holds the similarities of the k nearest neighbours of row i."""
    return truncate_rows(compute_similarities(rows, **options), k).T


def score_item_lists(b, k, weighting="none", **options):
    weighted = apply_weighting(b.T, weighting).T
    user_idf = 1 if weighting == "none" else np.log(b.shape[1] / (1 + b.sum(1, keepdims=True)))
    return weighted @ find_neighbours(weighted.T, k, **options) / user_idf


def score_user_lists(b, k, weighting="none", user_similarity="cosine", **options):
    weighted = apply_weighting(b.T, weighting).T
    if user_similarity == "cosine":
        return find_neighbours(weighted, k, **options) @ weighted
    correlations = find_neighbours(weighted - weighted.mean(1, keepdims=True), k, **options)
    return (correlations > 0) / (2 - correlations) @ weighted


def score_content_knn(b, features, k, weighting, feature_weight=None, **options):
    m = features if feature_weight is None else np.hstack([feature_weight * features, b.T])
    return b @ find_neighbours(apply_weighting(m, weighting), k, **options)


def score_s_ui(b, q, profile, measure):
    p = divide_or_zero(b @ q, b.sum(1, keepdims=True))
    if profile == "w-biased":
        p = divide_or_zero(b @ (q * abs(q)), b @ abs(q))
    if measure == "pearson":
        p, q = p - p.mean(1, keepdims=True), q - q.mean(1, keepdims=True)
    return divide_or_zero(p @ q.T, np.outer(np.linalg.norm(p, axis=1), np.linalg.norm(q, axis=1)))


def score_base_model(b, w):
    row_maxima = w.max(1)
    return divide_or_zero(b @ w, b.sum(1, keepdims=True)) / row_maxima[row_maxima > 0].mean()


def score_pure_svd(b, factors):
    v = np.linalg.svd(b)[2][:factors].T
    return b @ v @ v.T


def score_confidence_ials(b, item_factors, epochs, confidence, ridge):
    """The model as Hu et al. state it."""

    def solve_side(b, h):
        confidences, penalty = 1 + (confidence - 1) * b, ridge * np.eye(h.shape[1])
        return np.array([np.linalg.solve(h.T * c @ h + penalty, h.T @ (c * p)) for c, p in zip(confidences, b)])

    for _ in range(epochs):
        item_factors = solve_side(b.T, solve_side(b, item_factors))
    return solve_side(b, item_factors) @ item_factors.T


def score_ials(b, item_factors, epochs, regularisation, unobserved_weight):
    def solve_side(b, h):
        active_count, factors = b.any(axis=0).sum(), []
        for is_seen in b > 0:
            penalty = regularisation * (is_seen.sum() + unobserved_weight * active_count) * np.eye(h.shape[1])
            system = h[is_seen].T @ h[is_seen] + unobserved_weight * h.T @ h + penalty
            factors.append(np.linalg.solve(system, h[is_seen].sum(axis=0)))
        return np.array(factors)

    for _ in range(epochs):
        item_factors = solve_side(b.T, solve_side(b, item_factors))
    return solve_side(b, item_factors) @ item_factors.T


def build_graph_filters(b, vector_count):
    n = scale_by_degrees(b, b, -0.5, -0.5)
    v = np.linalg.svd(n)[2][:vector_count].T
    return n.T @ n, v @ v.T


def score_gf_cf(b, vector_count, alpha):
    gram, projection = build_graph_filters(b, vector_count)
    projected = scale_by_degrees(b, b, column_exponent=-0.5) @ projection
    return b @ gram + alpha * scale_by_degrees(projected, b, column_exponent=0.5)


def score_chebycf(b, vector_count, alpha, beta, order, flatness):
    gram, projection = build_graph_filters(b, vector_count)
    eigenvalues, basis = np.linalg.eigh(np.eye(len(gram)) - 2 * gram)
    x = np.round(-np.cos(np.arange(order + 1) * np.pi / order), 3)
    h = np.round((1 - np.sign(x) * abs(x) ** flatness) / 2, 3)
    nodes = np.sort(np.cos((2 * np.arange(order + 1) + 1) * np.pi / (2 * order + 2)))
    response = np.polyval(np.polyfit(nodes, h, order), eigenvalues)
    filtered = scale_by_degrees(b, b, column_exponent=-beta) @ ((basis * response) @ basis.T + alpha * projection)
    return scale_by_degrees(filtered, b, column_exponent=beta)

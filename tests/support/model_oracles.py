"""Data and mechanisms in plain NumPy and SciPy, record by record, one release a row."""

import numpy as np
from scipy import optimize, special, stats


def sample_by_mass(rng, log_mass, shape):
    support = np.arange(-200, 201)
    return rng.choice(support, shape, p=special.softmax(log_mass(support)))


def sample_discrete_laplace(rng, scale, shape):
    return sample_by_mass(rng, lambda k: -np.abs(k) / scale, shape)


def sample_discrete_gaussian(rng, scale, shape):
    return sample_by_mass(rng, lambda k: -(k**2) / (2 * scale**2), shape)


def sample_by_rejection(propose, accept):
    values = propose()
    while not (is_accepted := accept(values)).all():
        values = np.where(is_accepted.reshape(-1, *[1] * (values.ndim - 1)), values, propose())
    return values


def sample_max_norm(rng, count, size):
    """Density proportional to `exp(-max |x|)`: a radius, and a point on the cube's surface."""
    points = rng.uniform(-1, 1, (count, size))
    return rng.gamma(size, size=(count, 1)) * points / np.abs(points).max(axis=1, keepdims=True)


def sample_l2_norm(rng, count, size):
    directions = rng.normal(size=(count, size))
    return (
        rng.gamma(size, size=(count, 1)) * directions / np.linalg.norm(directions, axis=1)[:, None]
    )


def compute_moments(x, clamp, ddof=1):
    x = np.clip(x, *clamp)
    return np.column_stack([x.mean(axis=1), x.var(axis=1, ddof=ddof)])


def compute_histograms(x, edges):
    return np.array([np.histogram(row, edges)[0] for row in x])


def count_categories(labels, size):
    return (labels[..., None] == np.arange(size)).sum(axis=1)


def select_candidate(x, q, candidates, scale, noise):
    below, above = (x[..., None] < candidates).sum(1), (x[..., None] > candidates).sum(1)
    return candidates[np.argmax(-np.abs((1 - q) * below - q * above) / scale + noise, axis=1)]


def select_in_range(rng, x, q, clamp, scale):
    ends = np.pad(np.sort(np.clip(x, *clamp)), ((0, 0), (1, 1)), constant_values=((0, 0), clamp))
    n, rows = x.shape[1], np.arange(len(x))
    with np.errstate(divide="ignore"):
        logs = np.log(np.diff(ends)) - np.abs(np.arange(n + 1) - q * n) / scale
    gap = np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)
    return rng.uniform(ends[rows, gap], ends[rows, gap + 1])


def simulate_linear(rng, count, n, c, theta):
    slope, intercept, x_mean, x_sd, sigma = theta
    x = rng.normal(x_mean, x_sd, (count, n))
    y = rng.normal(intercept + slope * x, sigma)
    terms = [x.clip(-c, c), y.clip(-c, c), (x**2).clip(0, c**2), (y**2).clip(0, c**2)]
    means = np.mean([*terms, (x * y).clip(-(c**2), c**2)], axis=2).T
    scales = np.sqrt(5) * np.array([2 * c, 2 * c, c**2, c**2, 2 * c**2]) / n
    return rng.normal(means, scales)


def fit_logistic(x, y, ridge, linear_term):
    features = np.column_stack([np.ones_like(x), x])

    def compute_loss(w):
        logits = features @ w
        return np.sum(np.logaddexp(0, logits) - y * logits) + ridge * w @ w / 2 + linear_term @ w

    def compute_gradient(w):
        return features.T @ (special.expit(features @ w) - y) + ridge * w + linear_term

    def compute_hessian(w):
        p = special.expit(features @ w)
        return features.T * (p * (1 - p)) @ features + ridge * np.eye(2)

    return optimize.minimize(
        compute_loss, np.zeros(2), jac=compute_gradient, hess=compute_hessian, method="trust-exact",
        options={"gtol": 1e-8, "max_trust_radius": 1e12},
    ).x  # fmt: skip


def simulate_logistic(rng, count, n, epsilon, theta):
    slope, intercept, a, b = theta
    z = rng.beta(a, b, (count, n))
    x = 2 * z - 1
    y = rng.random(x.shape) < special.expit(intercept + slope * x)
    ridge = 0.5 / np.expm1(0.15 * 0.9 * epsilon)
    linear_terms = 2 / (0.85 * 0.9 * epsilon) * sample_max_norm(rng, count, 2)
    fits = [
        fit_logistic(*data, ridge, linear_term)
        for *data, linear_term in zip(x, y, linear_terms, strict=True)
    ]

    def compute_upper_edge(s):
        return np.select([s < -0.5, s < 0.5], [-(s**2), s + 0.25], 1 - (s - 1) ** 2)

    hull = sample_by_rejection(
        lambda: rng.uniform(-1, 1, (count, 2)),
        lambda point: (
            (point[:, 1] <= compute_upper_edge(point[:, 0]))
            & (point[:, 1] >= -compute_upper_edge(-point[:, 0]))
        ),
    )
    noise = rng.gamma(3, size=(count, 1)) * hull / (0.1 * epsilon * n)
    return np.column_stack([fits, np.column_stack([z.mean(1), (z**2).mean(1)]) + noise])


def simulate_mann_whitney(rng, smaller, larger, scales):
    size, other = smaller.shape[1], larger.shape[1]
    u = stats.mannwhitneyu(smaller, larger, axis=1, method="asymptotic").statistic
    exact = np.column_stack([np.full(len(u), size), np.minimum(u, size * other - u)])
    return rng.laplace(exact, scales)

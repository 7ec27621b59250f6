"""Simulates one data set under each of four theories that are nearly true, and shrinks toward the theory."""

import itertools

import numpy as np

import sdtframe_shrinkage as shrinkage

rng = np.random.default_rng(1)


def report(title, truth, estimate, covariance, theory):
    fit = shrinkage.fit_theory(estimate, covariance, theory)
    restricted = shrinkage.fit_theory(estimate, covariance, theory, tau2=0)
    answers = {"unrestricted": estimate, "restricted": restricted.values, "shrunk": fit.values}
    print(f"{title}: {len(estimate)} coefficients, τ = {np.sqrt(fit.tau2):.3f}. Root mean squared error:")
    for name, values in answers.items():
        print(f"  {name:13}{np.sqrt(np.mean((values - truth) ** 2)):.4f}")


def least_squares(regressors, outcomes):
    """One row of coefficients an outcome, flattened by rows, and their covariance."""
    coefficients = np.linalg.lstsq(regressors, outcomes)[0]
    residuals = outcomes - regressors @ coefficients
    noise = residuals.T @ residuals / (len(regressors) - regressors.shape[1])
    return coefficients.T.ravel(), np.kron(noise, np.linalg.inv(regressors.T @ regressors))


def demand(goods=4, households=200):
    """Deviations of quantities from their means, regressed on those of prices and income."""
    quantities, income_effects = rng.uniform(0.5, 1.5, goods), rng.uniform(0.1, 0.3, goods)
    substitution = rng.normal(0, 0.4, (goods, 1))
    slutsky = -substitution @ substitution.T + rng.normal(0, 0.03, (goods, goods))
    truth = np.column_stack([slutsky - np.outer(income_effects, quantities), income_effects])
    regressors = rng.normal(0, 0.3, (households, goods + 1))
    bought = regressors @ truth.T + rng.normal(0, 0.5, (households, goods))
    theory = shrinkage.compensated_demand(goods, quantities=quantities)
    report("Compensated demand", truth.ravel(), *least_squares(regressors, bought), theory)


def labor(types=6, markets=300, elasticity=2.0):
    """Log wages, less their mean in each market, regressed on log supplies."""
    demean = np.eye(types) - 1 / types
    slopes = -demean / elasticity + rng.normal(0, 0.05, (types, types))
    supplies = rng.normal(0, 0.3, (markets, types))
    wages = supplies @ slopes.T + rng.normal(0, 1, (markets, 1)) + rng.normal(0, 0.4, (markets, types))
    report(
        "CES labor demand",
        (demean @ slopes).ravel(),
        *least_squares(supplies, wages @ demean),
        shrinkage.ces(types),
    )


def choices(alternatives=4, subjects=40):
    """Every menu is shown to its own subjects. Most follow one of three rankings; a tenth err."""
    menus = np.array([menu for menu in itertools.product((0, 1), repeat=alternatives) if sum(menu) > 1])
    utilities = np.array([rng.permutation(alternatives) for _ in range(3)])
    truth = []
    for menu in menus.astype(bool):
        rational = np.bincount(utilities[:, menu].argmax(axis=1), minlength=menu.sum()) / 3
        truth.append(0.9 * rational + 0.1 * rng.dirichlet(np.ones(menu.sum())))
    counts = np.concatenate([rng.multinomial(subjects, probabilities) for probabilities in truth])
    estimate = shrinkage.choice_frequencies(counts, menus)
    report("Revealed preference", np.concatenate(truth), *estimate, shrinkage.revealed_preference(menus))


def assets(count=25, months=120, premium=0.5):
    """Monthly excess returns in percent, with small alphas."""
    betas, alphas = rng.uniform(0.5, 1.5, count), rng.normal(0, 0.2, count)
    market = rng.normal(premium, 4, months)
    returns = np.column_stack([alphas + np.outer(market, betas) + rng.normal(0, 4, (months, count)), market])
    covariance = np.cov(returns, rowvar=False) / months
    theory = shrinkage.capm(covariance[-1, :-1] / covariance[-1, -1])
    report("CAPM", np.r_[alphas + betas * premium, premium], returns.mean(axis=0), covariance, theory)


for example in (demand, labor, choices, assets):
    example()

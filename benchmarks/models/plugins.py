"""The predictors that per_sample_plugin.sdt and batched_plugin.sdt call."""

import numpy as np

import sdtframe


def huber_location(y):
    centre = np.median(y)
    for _ in range(10):
        weights = np.minimum(1, 1.345 / np.maximum(np.abs(y - centre), 1e-12))
        centre = weights @ y / weights.sum()
    return centre


def interquartile_mean(y):
    quarter = y.shape[1] // 4
    return np.sort(y, axis=1)[:, quarter:-quarter].mean(1)


@sdtframe.hookimpl
def sdt_predictors():
    return [sdtframe.Predictor(huber_location), sdtframe.Predictor(interquartile_mean, batched=True)]

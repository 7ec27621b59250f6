"""The simulator that drifting_series.sdt and batched_series.sdt draw from."""

from scipy.signal import lfilter

import sdtframe


def series(rng, n, memory):
    """`n` may be a shape."""
    return {"y": lfilter([1], [1, -memory], rng.standard_t(6, n))}


@sdtframe.hookimpl
def sdt_distributions():
    return [sdtframe.Simulator(series), sdtframe.Simulator(series, "batches", batched=True)]

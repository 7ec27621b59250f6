"""The distributions of the language, and distances between them."""

import sdtframe

from .continuous import Exponential, Lognormal, MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Binomial, Poisson
from .distances import cdf, density, hellinger, total_variation
from .tabulated import Beta, Gamma, StudentT


@sdtframe.hookimpl
def sdt_distributions() -> list[type[sdtframe.Distribution]]:
    discrete = [Bernoulli, Binomial, sdtframe.Pick, Poisson]
    return [*discrete, Uniform, Normal, Beta, Gamma, Exponential, Lognormal, StudentT, MultivariateNormal]


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    return [
        *(sdtframe.Function(distance, distributions=("p", "q")) for distance in (hellinger, total_variation)),
        *(sdtframe.Function(function, distributions=("distribution",)) for function in (cdf, density)),
    ]

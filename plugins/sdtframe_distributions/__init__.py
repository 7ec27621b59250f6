"""The distributions of the language, and distances between them."""

import sdtframe

from . import enclosed_statistics as enclosed_statistics
from . import enclosures as enclosures  # declares them
from . import statistics as statistics  # declares their laws
from . import tails as tails
from .continuous import Exponential, Lognormal, MultivariateNormal, Normal, Uniform, Weibull
from .discrete import Bernoulli, Binomial, Hypergeometric, NegativeBinomial, Poisson
from .distances import cdf, density, hellinger, total_variation
from .tabulated import Beta, ChiSquare, Gamma, StudentT


@sdtframe.hookimpl
def sdt_distributions() -> list[type[sdtframe.Distribution]]:
    discrete = [Bernoulli, Binomial, sdtframe.Pick, Poisson, NegativeBinomial, Hypergeometric]
    positive = [Gamma, Exponential, ChiSquare, Weibull, Lognormal]
    return [*discrete, Uniform, Normal, Beta, *positive, StudentT, MultivariateNormal]


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    return [
        *(sdtframe.Function(distance, distributions=("p", "q")) for distance in (hellinger, total_variation)),
        *(sdtframe.Function(function, distributions=("distribution",)) for function in (cdf, density)),
    ]

"""Distributions, one to a file. Graph nodes and HMM emissions use the same ones."""

from otpdag.families.base import Family
from otpdag.families.bernoulli import Bernoulli
from otpdag.families.categorical import Categorical
from otpdag.families.multivariate_normal import MultivariateNormal
from otpdag.families.negative_binomial import NegativeBinomial
from otpdag.families.normal import Normal
from otpdag.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    each.__name__.lower(): each
    for each in (Bernoulli, Categorical, MultivariateNormal, NegativeBinomial, Normal, Poisson)
}

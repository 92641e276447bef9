"""Hidden Markov models with Poisson or Bernoulli emissions."""

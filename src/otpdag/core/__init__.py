"""The pieces of the objective that every model shares: graphs, distributions, couplings, costs and divergences."""

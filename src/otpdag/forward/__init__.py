"""Fits by simulation: the paper's Eq. 1, with no backward map. Graphs and simulators share this engine.

It is the simulated method of moments (McFadden 1989; Gouriéroux, Monfort and Renault 1993). A model gives its draws
and its `Moments`. After a global search, `refinement` takes weighted Gauss–Newton steps, `linearisation` gives the
estimate's covariance, and `goodness` tests the fit by a parametric bootstrap.
"""

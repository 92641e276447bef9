"""Training that every model shares: the paper's Algorithm 1, the Lightning base classes and the base estimator."""

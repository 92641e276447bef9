"""The engine: graph, couplings, the one objective, and the costs, divergences and networks that plug into it."""

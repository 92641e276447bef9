"""The engine: graph, mechanisms, backward maps, costs, divergences and the one objective."""

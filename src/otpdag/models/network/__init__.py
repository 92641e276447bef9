"""Any directed acyclic graph."""

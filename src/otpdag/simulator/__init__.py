"""A model that is known only by its draws. Its data are independent rows, a few runs, a design or one long series."""

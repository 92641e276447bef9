"""Scripts that are run from a clone. The package needs none of them."""

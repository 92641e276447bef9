"""The Hydra application, which turns one config into one run record."""

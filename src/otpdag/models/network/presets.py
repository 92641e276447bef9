"""The defaults of every network method. `otp` and `batch_em` race the same starts."""

from dataclasses import replace

from otpdag.models.network.otp import CoupledNetwork, Plan
from otpdag.models.settings import Settings

_RACE = Settings(max_steps=600, n_init=4, init="data", race_steps=30, tolerance=1e-5)

PRESETS = {
    "otp": replace(_RACE, learning_rate=0.03, eta=1.0, epsilon=1.0, polish=True, warmup_steps=30, decay_from=0.4),
    "batch_em": _RACE,
    # The paper has no settings for a general graph; these are those of its experiments with Cat-Concrete.
    "otp_paper": Settings(epochs=300, batch_size=50, learning_rate=1e-3, eta=0.1, epsilon=0.0, tau=1.0),
}


def rows_per_batch(network: CoupledNetwork, plan: Plan) -> int:
    """Natural steps gain from all the rows that fit; Adam gains more from many small steps."""
    return min(256 if network.adam_parameters() else 20_000, max(16, 2_000_000 // plan.largest))

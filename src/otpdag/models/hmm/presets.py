"""The defaults of every HMM method. `otp`, `map` and `batch_em` race the same starts."""

from dataclasses import replace

from otpdag.models.settings import Settings

_RACE = Settings(n_init=4, init="data", race_steps=25)
_PAPER = Settings(learning_rate=1e-3, tau=0.1, epsilon=0.0)
_SHARED = {
    "otp": replace(_RACE, max_steps=400, eta=1.0, epsilon=1.0, polish=True, tolerance=1e-6),
    "batch_em": replace(_RACE, max_steps=400, tolerance=1e-6),
    "map": replace(_RACE, max_steps=1000, learning_rate=0.1, decay_from=0.5, tolerance=1e-7),
}

POISSON_PRESETS = {**_SHARED, "otp_paper": replace(_PAPER, epochs=20_000, eta=0.1)}
# Many features make a slow tail of tiny gains; this is the rate at which `map` gives up on its validation split.
_SOONER = {name: replace(_SHARED[name], tolerance=3e-5) for name in ("otp", "batch_em")}
BERNOULLI_PRESETS = {**_SHARED, **_SOONER, "otp_paper": replace(_PAPER, epochs=5000, batch_size=200, eta=1e-4)}

"""The defaults of every image method. `otp` and `vqvae_ema` share one tuned schedule."""

from dataclasses import replace

from otpdag.models.settings import Settings

_PAPER = Settings(max_steps=2000, batch_size=32, learning_rate=1e-3)
_TUNED = replace(_PAPER, learning_rate=2e-3, warmup_steps=50, decay_from=0.6, init="data")

PRESETS = {
    "otp": replace(_TUNED, eta=0.25, epsilon=0.0, polish=True),
    "otp_paper": replace(_PAPER, eta=1e-3, epsilon=0.0),
    "vqvae": _PAPER,
    "vqvae_ema": _TUNED,
}

"""The defaults of every topic method."""

from dataclasses import replace

from scipy import sparse

from otpdag.models.settings import Settings

_ENTRIES_PER_BATCH = 20_000

_SHARED = {
    "otp": Settings(
        max_steps=200, eta=1.0, epsilon=1.0, n_init=2, init="data", polish=True, race_steps=30, decay_from=0.6
    ),
    "batch_em": Settings(epochs=50),
    "svi": Settings(epochs=10, batch_size=128),
}
_PAPER = Settings(batch_size=50, learning_rate=1e-3, epsilon=0.0)

# By `paper_model`: Section 4.1 has one model for the bars and one for real corpora.
PRESETS = {
    "bars": {**_SHARED, "otp_paper": replace(_PAPER, epochs=300, tau=1.0, eta=1e-4)},
    "corpus": {**_SHARED, "otp_paper": replace(_PAPER, epochs=1000, tau=2.0, eta=0.1)},
}


def documents_per_batch(counts: sparse.csr_array) -> int:
    """Batches of `otp` hold a fixed number of entries, whatever the length of the documents."""
    return max(32, round(_ENTRIES_PER_BATCH * counts.shape[0] / counts.nnz))

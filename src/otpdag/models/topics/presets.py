"""The defaults of every topic method."""

from dataclasses import replace

from scipy import sparse

from otpdag.models.settings import Settings

_LEAST_ENTRIES = 20_000
_MOST_PLAN_SIZE = 20_000_000  # entries × topics, which bounds memory

_BATCH_EM, _SVI = Settings(epochs=50), Settings(epochs=10, batch_size=128)
_SHARED = {
    "otp": Settings(
        max_steps=200, eta=1.0, epsilon=1.0, n_init=2, init="data", polish=True, race_steps=30, decay_from=0.6
    ),
    "batch_em": _BATCH_EM,
    "svi": _SVI,
    "batch_em_kmeans": replace(_BATCH_EM, n_init=2, init="data", race_steps=10),
    "svi_kmeans": replace(_SVI, n_init=2, init="data", race_steps=30),
}
_PAPER = Settings(batch_size=50, learning_rate=1e-3, epsilon=0.0)

# By `paper_model`: Section 4.1 has one model for the bars and one for real corpora.
PRESETS = {
    "bars": {**_SHARED, "otp_paper": replace(_PAPER, epochs=300, tau=1.0, eta=1e-4)},
    "corpus": {**_SHARED, "otp_paper": replace(_PAPER, epochs=1000, tau=2.0, eta=0.1)},
}


def documents_per_batch(counts: sparse.csr_array, n_topics: int) -> int:
    """Batches of `otp` are sized in entries, whatever the length of the documents.

    They grow with the corpus, so that the default steps make four passes, and with the number of parameters.
    """
    wanted = max(counts.nnz / 50, counts.shape[1] * n_topics / 8)
    entries = max(_LEAST_ENTRIES, min(wanted, _MOST_PLAN_SIZE / n_topics))
    return max(32, round(entries * counts.shape[0] / counts.nnz))

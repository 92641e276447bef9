"""Improves starting topics by fitting the matrix of word co-occurrences, before any document is fitted.

Under LDA, two tokens of a document either share one draw of the topic or are independent. Their joint distribution is
therefore π₀ m mᵀ + Σₖ πₖ γₖ γₖᵀ, where m holds the corpus's word frequencies. This is the second moment that spectral
methods use (Anandkumar et al. 2012). The matrix is small, so it can be fitted by many runs of EM, in a local search
that replaces one topic at a time.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

# These bound the time of the search. It uses the commonest words of a sample of the documents, and is skipped where
# words² × topics exceeds the last.
_MAX_WORDS, _MAX_DOCUMENTS, _MAX_WORK = 1000, 30_000, 2e7
# EM multiplies π₀ by this. Without it, blurred mixtures of the topics would fit as well as the topics do.
_INDEPENDENCE_BONUS = 1.03
# The EM steps for a start and for a move, and the failed moves in a row that are tolerated. All trade time for a more
# thorough search.
_FIRST_STEPS, _MOVE_STEPS, _PATIENCE = 80, 40, 2


class Pairs:
    """The co-occurrence frequencies of a corpus's commonest words.

    `joint` is their matrix. `noise` is the difference between two halves of the corpus, which is sampling noise alone.
    """

    def __init__(self, counts: sparse.csr_array, seed: int) -> None:
        self.frequencies = counts.sum(0) / counts.sum()
        sample = counts[np.random.default_rng(seed).permutation(counts.shape[0])[:_MAX_DOCUMENTS]]
        self.words = np.argsort(-sample.sum(0), kind="stable")[: min(_MAX_WORDS, np.count_nonzero(sample.sum(0)))]
        sample = sample[:, self.words]
        even, odd = _pair_counts(sample[::2]), _pair_counts(sample[1::2])
        total = (even + odd).sum()
        self.joint, self.noise = ((even + odd) / total).astype(np.float32), ((even - odd) / total).astype(np.float32)
        self.marginal = self.joint.sum(1)

    def has_exactly(self, n_topics: int) -> bool:
        """Whether at least half of `n_topics` eigenvalues stand out from the noise, and no more than `n_topics` do.

        Real text has ever finer topics, and fails this test.
        """
        if not 1 < n_topics < len(self.words) - 1 or len(self.words) ** 2 * n_topics > _MAX_WORK:
            return False
        eigenvalues = np.linalg.eigvalsh(self._standardised(self.joint))[::-1]
        noise = np.abs(np.linalg.eigvalsh(self._standardised(self.noise))).max()
        return bool(
            eigenvalues[n_topics // 2] > max(1.2 * noise, 2.5 * eigenvalues[n_topics])
            and eigenvalues[n_topics] < 1.1 * noise
        )

    def refined(self, starts: list[np.ndarray]) -> np.ndarray:
        """The best of the starts after EM, improved by local search. Shape: (K, words).

        A move replaces a redundant topic by a group of words that co-occur more often than the fit predicts.
        """
        _, factors = max((self._run_em(self._factors(start), _FIRST_STEPS) for start in starts), key=lambda fit: fit[0])
        failures = 0
        for _ in range(3 * len(factors)):
            proposal_score, proposal = self._run_em(self._with_topic_replaced(factors, failures), _MOVE_STEPS)
            current_score, factors = self._run_em(factors, _MOVE_STEPS // 4)
            factors, failures = (proposal, 0) if proposal_score > current_score + 1e-4 else (factors, failures + 1)
            if failures > _PATIENCE:
                break
        topics = np.tile(self.frequencies, (len(factors) - 1, 1))
        topics[:, self.words] = factors[1:] / factors[1:].sum(1, keepdims=True) * self.frequencies[self.words].sum()
        return 0.98 * topics + 0.02 * (self.frequencies + 1e-9)

    def _standardised(self, matrix: np.ndarray) -> np.ndarray:
        return matrix / np.sqrt(np.outer(self.marginal, self.marginal))

    def _factors(self, topics: np.ndarray) -> np.ndarray:
        """Rows √πₖ γₖ, of which the first is √π₀ m."""
        restricted = topics[:, self.words] / topics[:, self.words].sum(1, keepdims=True)
        return (np.vstack([self.marginal, restricted / len(restricted) ** 0.5]) * 0.5**0.5).astype(np.float32)

    def _run_em(self, factors: np.ndarray, n_steps: int) -> tuple[float, np.ndarray]:
        """The penalised log-likelihood and the factors after `n_steps` of EM."""
        for _ in range(n_steps):
            totals = factors * (factors @ (self.joint / (factors.T @ factors + 1e-20))) + 1e-12
            totals[0] = _INDEPENDENCE_BONUS * totals[0].sum() * self.marginal
            factors = totals / np.sqrt(totals.sum(1, keepdims=True) * totals.sum())
        fitted = float(self.joint.ravel() @ np.log(factors.T @ factors + 1e-20).ravel())
        return fitted + (_INDEPENDENCE_BONUS - 1) * float(factors[0].sum()) ** 2, factors

    def _with_topic_replaced(self, factors: np.ndarray, rank: int) -> np.ndarray:
        """Replace the `rank`-th most redundant topic by the leading eigenvector of the residual co-occurrences."""
        scaled = factors.astype(float) / np.sqrt(self.marginal)
        overlaps = np.square(scaled @ scaled.T)
        uniqueness = 1 / np.linalg.inv(overlaps + 1e-9 * np.eye(len(factors))).diagonal()[1:]
        replaced = 1 + np.argsort(uniqueness)[rank % len(uniqueness)]
        residual = self._standardised(self.joint - factors.T @ factors).astype(float)
        (eigenvalue,), axis = eigsh(residual, 1, which="LA", v0=np.ones(len(residual)), tol=1e-3)
        axis = axis[:, 0] * np.sign(np.sum(axis**3))
        proposal = factors.copy()
        proposal[replaced] = np.sqrt(max(eigenvalue, 1e-4) * self.marginal) * (axis.clip(0) + 0.02 * np.abs(axis).max())
        proposal[1:] += 0.03 * proposal[1:].sum(1, keepdims=True) * self.marginal  # EM cannot gain a word that it lacks
        return proposal


def _pair_counts(counts: sparse.csr_array) -> np.ndarray:
    """Co-occurrence counts of two different tokens of a document. The pairs of each token have a total weight of 1."""
    weighted = sparse.diags_array(1 / (counts.sum(1) - 1).clip(1)) @ counts
    return ((weighted.T @ counts).toarray() - np.diag(weighted.sum(0))).clip(0) + 1e-12

"""The forward and Viterbi (1967) recursions, in the log domain and vectorised over time.

A long sequence is cut into chunks of up to √T steps. The K×K transfer matrices of all chunks are computed in parallel.
A parallel prefix scan (Hillis & Steele 1986) carries the message between chunks, and then all chunks are filtered in
parallel. That takes at most 2√T + log T rounds in place of T. Many short sequences are already parallel, and are not
cut. In the log domain a product of matrices is slow on a CPU, so there a compiled loop runs, unless a gradient
is needed.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from otpdag.core.forward_backward import log_predictions
from otpdag.hmm.sequences import cut

LOG_ZERO = -1e100  # finite, so that impossible states give no NaN
# Scaled probabilities are used if every log transition exceeds this. It is far enough above float64's limit of about
# −700 that a state which underflows cannot matter later.
_LOG_SMALLEST_SAFE = -100.0
# The multiply-adds that take as long as one step's Python. Chunks save Python steps but add arithmetic, so they are
# used only below this.
_OVERHEAD_IN_PRODUCTS = 200_000
_DOUBLING_WORK = 5000  # entries per round beyond which longer chunks are quicker

Product = Callable[[Tensor, Tensor], Tensor]


def can_scale(log_transition: Tensor) -> Tensor:
    """Whether every transition is possible, so that a state whose probability underflows cannot matter later."""
    return log_transition.min() > _LOG_SMALLEST_SAFE


def _max_product(message: Tensor, log_matrix: Tensor) -> Tensor:
    return (message.unsqueeze(-1) + log_matrix).amax(-2)


def _log_product(message: Tensor, log_matrix: Tensor) -> Tensor:
    return (message.unsqueeze(-1) + log_matrix).logsumexp(-2)


def _scaled_product(message: Tensor, matrix: Tensor) -> Tensor:
    """Exact only where `can_scale` holds."""
    peak = message.detach().amax(-1, keepdim=True)
    return ((message - peak).clamp_min(-700).exp() @ matrix).log() + peak


def _scaled_composition(left: Tensor, right: Tensor) -> Tensor:
    """`_scaled_product` for two batches of log transfer matrices; `right` is (n, 1, K, K)."""
    right = right.squeeze(1)
    peak = right.detach().amax(-1, keepdim=True)
    return _scaled_product(left + peak.mT, (right - peak).clamp_min(-700).exp())


def _positions(lengths: Tensor, total: int | None = None) -> Tensor:
    """Each item's index within its run."""
    starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths, output_size=total)
    return torch.arange(len(starts), device=lengths.device) - starts


class _Packing:
    """Runs of items reordered time-major, longest run first, so that step t is one contiguous slice."""

    def __init__(self, lengths: Tensor) -> None:
        self.order = lengths.argsort(descending=True, stable=True)
        self.rank = self.order.argsort()
        running = len(lengths) - lengths.bincount().cumsum(0)[:-1]
        self.sizes: list[int] = running.tolist()
        self.slot = (running.cumsum(0) - running)[_positions(lengths)] + self.rank.repeat_interleave(lengths)

    def pack(self, items: Tensor) -> tuple[Tensor, ...]:
        return torch.empty_like(items).index_copy(0, self.slot, items).split(self.sizes)

    def scan(self, first: Tensor, items: Tensor, advance: Product) -> Tensor:
        """The state before each item, from each run's `first` state."""
        state, states = first[self.order], []
        for item in self.pack(items):
            states.append(state[: len(item)])
            state = advance(states[-1], item)
        return torch.cat(states).index_select(0, self.slot)

    def reduce(self, first: Tensor, items: Tensor, advance: Product) -> Tensor:
        """The state after each run's last item."""
        state, ended = first[self.order], []
        for item in self.pack(items):
            if len(item) < len(state):
                ended.append(state[len(item) :].clone())
            state = advance(state[: len(item)], item)
        return torch.cat([state, *reversed(ended)])[self.rank]


def predictions(
    log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor, best_path: bool = False
) -> Tensor:
    """log p(zₜ, x₁..xₜ₋₁) for every step, or its maximum over paths. Shapes: (K,), (K, K), (T, K) -> (T, K).

    Transitions that vary are (T, K, K), into each step.
    """
    n_steps, n_states = log_emission.shape
    general = _max_product if best_path else _log_product
    if log_transition.ndim == 3:
        return _doubling_scan(log_start, log_emission.unsqueeze(-1) + log_transition.roll(-1, 0), lengths, general)
    scaled = not best_path and bool(can_scale(log_transition))
    given = log_start, log_transition, log_emission, lengths
    if not (scaled or best_path) and log_emission.is_cpu and not any(tensor.requires_grad for tensor in given):
        return torch.from_numpy(log_predictions(*(tensor.contiguous().numpy() for tensor in given)))
    product, matrix = (_scaled_product, log_transition.exp()) if scaled else (general, log_transition)

    def advance(message: Tensor, emission: Tensor) -> Tensor:
        return product(message + emission, matrix)

    first, longest = log_start.expand(len(lengths), -1), int(lengths.max())
    transfer_work = n_steps * n_states**2 * (n_states + 50 if scaled else 50 * n_states)
    if longest < 16 or transfer_work > longest * _OVERHEAD_IN_PRODUCTS:
        return _Packing(lengths).scan(first, log_emission, advance)
    compose = _scaled_composition if scaled else general
    chunk_size = min(math.isqrt(longest), n_steps * n_states**2 // _DOUBLING_WORK)
    if chunk_size <= 1:
        return _doubling_scan(log_start, log_emission.unsqueeze(-1) + log_transition, lengths, compose)
    chunk_lengths, n_chunks = cut(lengths, chunk_size)
    chunks = _Packing(chunk_lengths)
    identity = torch.full_like(log_transition, LOG_ZERO).fill_diagonal_(0).expand(len(chunk_lengths), -1, -1)
    transfers = chunks.reduce(identity, log_emission.unsqueeze(1), advance)
    return chunks.scan(_doubling_scan(log_start, transfers, n_chunks, compose), log_emission, advance)


def _doubling_scan(log_start: Tensor, transfers: Tensor, lengths: Tensor, product: Product) -> Tensor:
    """The message before each of the (n, K, K) `transfers`, in log₂ n rounds (Hillis & Steele 1986)."""
    position = _positions(lengths, len(transfers)).view(-1, 1, 1)
    # A run opens with a matrix whose rows all hold the start, so each prefix product has equal rows.
    prefixes = torch.where(position == 0, log_start, transfers.roll(1, 0))
    longest = int(lengths.max()) if lengths.is_cpu else len(transfers)  # spare rounds cost a GPU less than a wait
    for round_ in range((longest - 1).bit_length()):
        longer = product(prefixes.roll(2**round_, 0), prefixes.unsqueeze(1))
        prefixes = torch.where(position >= 2**round_, longer, prefixes)
    return prefixes[:, 0]


def log_likelihood(log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor) -> Tensor:
    """The forward pass: log p(x) of each sequence, differentiable."""
    forward = predictions(log_start, log_transition, log_emission, lengths) + log_emission
    return forward[lengths.cumsum(0) - 1].logsumexp(-1)


@torch.no_grad()
def viterbi(log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor) -> Tensor:
    """The most probable path, (T,)."""
    best = predictions(log_start, log_transition, log_emission, lengths, best_path=True) + log_emission
    onward = log_transition.roll(-1, 0) if log_transition.ndim == 3 else log_transition.expand(len(best), -1, -1)
    pointers = torch.cat(
        [(a.unsqueeze(-1) + b).argmax(1) for a, b in zip(best.split(1000), onward.split(1000), strict=True)]
    )
    ends = lengths.cumsum(0) - 1
    pointers[ends] = best[ends].argmax(-1, keepdim=True)  # a sequence's last state ignores what follows
    state, path = 0, []
    for row in pointers.cpu().numpy()[::-1]:
        state = row[state]
        path.append(state)
    return torch.tensor(path[::-1])

"""The forward-backward algorithm (Rabiner 1989), in three forms, among which `smooth` chooses.

- `in_order` is a compiled loop over scaled probabilities, for a CPU.
- `in_chunks` runs the same recursions on chunks side by side, for a GPU. It never makes the host wait.
- `in_logs` works in the log domain. It is the only one that is exact when a transition is impossible.

On a CPU, `in_order` is the quickest. For 25,000 steps on the tests' stand-in for a GPU, `in_chunks` took 1,215
operations and no wait, and `in_logs` 1,380 and 15 waits. None has been timed on a real GPU.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.blocks import blocks_of
from otpdag.core.forward_backward import forward_backward
from otpdag.hmm.recursions import can_scale, predictions

# The multiply-adds that take as long as one step's Python, forward and backward. Chunks save Python steps but add
# arithmetic, so they are used only below this.
_OVERHEAD_IN_PRODUCTS = 2_000_000
_CHUNKS_PER_ROOT = 8  # chunks per √T: more of them means less Python, but a longer pass between them


@dataclass(frozen=True)
class PathPosterior:
    log_likelihood: Tensor  # summed over sequences
    states: Tensor  # (T, K)
    first_states: Tensor  # (K,), summed over sequences
    transitions: Tensor  # (K, K), expected counts; (T, K, K), into each step, where transitions vary


@torch.no_grad()
def smooth(log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor) -> PathPosterior:
    """The posterior over paths. It may overwrite `log_emission`, so that a long series is in memory only once.

    Shapes: (K,), (K, K), (T, K), and the lengths of the sequences that make up T.
    """
    n_steps, n_states = log_emission.shape
    if log_emission.is_cpu and can_scale(log_transition):
        return in_order(log_start, log_transition, log_emission, lengths)
    if log_transition.ndim == 3:
        return in_logs(log_start, log_transition, log_emission, lengths)
    worth_cutting = n_steps * n_states**2 * (n_states + 20) < lengths.max() * _OVERHEAD_IN_PRODUCTS
    algorithm = in_chunks if worth_cutting & can_scale(log_transition) else in_logs
    return algorithm(log_start, log_transition, log_emission, lengths)


def in_order(log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor) -> PathPosterior:
    """Step after step, which is quickest on a CPU. Every transition must be possible."""
    firsts, states = lengths.cumsum(0) - lengths, log_emission.contiguous()
    states[firsts] += log_start
    continues, log_scale = torch.ones(len(states), dtype=torch.bool).index_fill_(0, firsts, 0), states.new_zeros(())
    for steps in blocks_of(states):
        peaks = states[steps].amax(1, keepdim=True)
        states[steps].sub_(peaks).exp_()
        log_scale += peaks.sum()
    moves = log_transition.exp().reshape(-1, *log_transition.shape[-2:]).contiguous()
    pairs = torch.zeros_like(moves)
    total = forward_backward(*(tensor.numpy() for tensor in (moves, states, continues, pairs)))
    return PathPosterior(total + log_scale, states, states[firsts].sum(0), pairs.view(log_transition.shape))


def in_logs(log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor) -> PathPosterior:
    """For any chain. Backward messages are the predictions of the reversed chain."""
    varies, ends = log_transition.ndim == 3, lengths.cumsum(0)
    reverse = log_transition.mT.flip(0).roll(1, 0) if varies else log_transition.T
    forward = predictions(log_start, log_transition, log_emission, lengths) + log_emission
    backward = predictions(torch.zeros_like(log_start), reverse, log_emission.flip(0), lengths.flip(0)).flip(0)
    states = (forward + backward).softmax(-1)
    before, arriving = forward.roll(1, 0), states.index_fill(0, ends - lengths, 0)

    def pair_posteriors(before: Tensor, arriving: Tensor) -> Tensor:
        return (before.unsqueeze(-1) + log_transition).softmax(1) * arriving.unsqueeze(1)

    if varies:
        pairs: Any = pair_posteriors(before, arriving)
    else:
        pairs = sum(
            pair_posteriors(*part).sum(0) for part in zip(before.split(1000), arriving.split(1000), strict=True)
        )
    return PathPosterior(forward[ends - 1].logsumexp(-1).sum(), states, states[ends - lengths].sum(0), pairs)


def in_chunks(log_start: Tensor, log_transition: Tensor, log_emission: Tensor, lengths: Tensor) -> PathPosterior:
    """Rabiner's scaled recursions, run on equal chunks side by side, for a GPU. Every transition must be possible.

    The sequences become one chain, which forgets its state where a sequence opens. Arrays are
    (step of the chunk, state, chunk), so that each step is a few operations on contiguous memory.
    """
    firsts, transition = lengths.cumsum(0) - lengths, log_transition.exp()
    emission, opens = _chunked(log_start, log_emission, firsts)
    peaks = emission.amax(1, keepdim=True)
    emission.sub_(peaks).exp_()
    before, after = (messages.squeeze(1).T for messages in _edge_messages(_transfers(transition, emission, opens)))

    filtered, evidence = [before], []
    for likelihood, opening in zip(emission, opens, strict=True):
        joint = _move(transition.T, filtered[-1], opening).mul_(likelihood)
        evidence.append(joint.sum(0))
        filtered.append(joint.div_(evidence[-1]))

    backward, pairs = after / (after * filtered[-1]).sum(0), torch.zeros_like(transition)
    for step in reversed(range(len(emission))):
        arriving = emission[step] * backward / evidence[step]
        torch.mul(filtered.pop(), backward, out=emission[step])  # the posterior takes the spent emission's place
        pairs.addmm_(filtered[-1], (arriving * (1 - opens[step])).T)
        backward = _move(transition, arriving, opens[step])
    states = emission.permute(2, 0, 1).flatten(0, 1)[: len(log_emission)]
    return PathPosterior(
        torch.stack(evidence).log().sum() + peaks.sum(), states, states[firsts].sum(0), transition * pairs
    )


def _chunked(log_start: Tensor, log_emission: Tensor, firsts: Tensor) -> tuple[Tensor, Tensor]:
    """Log emissions (L, K, chunks) that include the start, and 1 where a sequence opens, (L, chunks)."""
    n_steps, n_states = log_emission.shape
    n_chunks = 2 ** round(math.log2(min(n_steps, _CHUNKS_PER_ROOT * math.sqrt(n_steps))))
    padding = -n_steps % n_chunks  # one-step sequences of probability 1
    padded = F.pad(log_emission, (0, 0, 0, padding), value=-math.log(n_states))
    padded[firsts] += log_start
    opens = F.pad(padded.new_zeros(n_steps).index_fill_(0, firsts, 1), (0, padding), value=1)
    return padded.view(n_chunks, -1, n_states).permute(1, 2, 0).contiguous(), opens.view(n_chunks, -1).T.contiguous()


def _move(matrix: Tensor, message: Tensor, opening: Tensor) -> Tensor:
    """matrix @ message, (K, ..., chunks), with a matrix of ones in the chunks where a sequence opens."""
    return (matrix @ message.flatten(1)).view(message.shape).lerp_(message.sum(0), opening)


def _transfers(transition: Tensor, emission: Tensor, opens: Tensor) -> Tensor:
    """Up to scale, p(a chunk's data, its last state | the state before it): (chunks, before, last)."""
    _, n_states, n_chunks = emission.shape
    transfers = torch.eye(n_states, dtype=emission.dtype, device=emission.device).unsqueeze(-1).expand(-1, -1, n_chunks)
    for likelihood, opening in zip(emission, opens, strict=True):
        transfers = _move(transition.T, transfers, opening)
        transfers *= (likelihood / transfers[0].sum(0)).unsqueeze(1)  # after a move, any one state gives the scale
    return _normalised(transfers.permute(2, 1, 0).contiguous())


def _edge_messages(transfers: Tensor) -> tuple[Tensor, Tensor]:
    """The forward message before each of 2ⁿ chunks and the backward one after it, (chunks, 1, K), by halving."""
    if len(transfers) == 1:
        uniform = _normalised(torch.ones_like(transfers[:, :1]))
        return uniform, uniform
    left, right = transfers[0::2], transfers[1::2]
    before, after = _edge_messages(_normalised(left @ right))
    return (
        torch.stack([before, _normalised(before @ left)], 1).flatten(0, 1),
        torch.stack([_normalised(after @ right.mT), after], 1).flatten(0, 1),
    )


def _normalised(matrices: Tensor) -> Tensor:
    return matrices / matrices.sum((1, 2), keepdim=True)

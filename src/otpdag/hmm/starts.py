"""Starting parameters for an HMM, which every method but `otp_paper` shares.

A start comes from k-means on moving averages, from short EM runs, from a spectral clustering of each step's context,
from consecutive segments, or from random noise. `ChainProblem.starts` chooses among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.ndimage import uniform_filter1d
from scipy.stats import rankdata
from sklearn.cluster import AgglomerativeClustering
from torch import Tensor

from otpdag.core.families.normal import weighted_moments
from otpdag.core.families.scored import ScoredFamily
from otpdag.core.families.von_mises import best_line
from otpdag.fit.clustering import cluster
from otpdag.fit.em import maximise
from otpdag.fit.short_runs import MOST_CLASSES, MOST_ROWS, affordable_share, short_run_em
from otpdag.fit.surrogate import SurrogateColumn, SurrogateMixture
from otpdag.hmm.emissions import Emission
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.recursions import log_likelihood
from otpdag.hmm.sequences import Sequences

_MAX_CLUSTERED = 5000  # the steps that a start clusters; more take longer, and fewer may miss a rare state
_MOST_REORDERED = 12  # the most states for `follow_chain`, which takes a forward pass for each pair of them
_STRETCH = 100  # short EM runs sample stretches of this length; longer ones cut fewer transitions, but cover less
_LINE_STEPS = 500  # the steps through which an angle's regression line is sought; each is tried on every slope
# So many columns of one step usually reveal its state. Reading further columns, or neighbouring steps, then costs more
# than it adds.
MANY_COLUMNS = 24


@dataclass(frozen=True)
class Start:
    """Starting emissions and transitions, with the sample of steps that was clustered to find them."""

    natural: Tensor  # (K, features)
    transitions: Tensor
    steps: np.ndarray  # the indices of the sample
    members: np.ndarray  # (sample, K)
    fitted: bool = False  # whether `members` are the states themselves, and not clusters that resemble them


def clustered(
    emissions: Sequence[Emission],
    sequences: Sequences,
    n_states: int,
    rng: np.random.Generator,
    window: int,
    by_rank: bool,
) -> Start:
    """Start from k-means on a moving average. On ranks, a wide and distant group cannot attract every centre."""
    smoothed = _filled(sequences)
    by_rank = by_rank and any(emission.family.support in ("reals", "bounded") for emission in emissions)
    window = 1 if by_rank or any(emission.family.period for emission in emissions) else window
    if window > 1:
        uniform_filter1d(smoothed, window, axis=0, output=smoothed)
    steps = rng.permutation(len(smoothed))[:_MAX_CLUSTERED].copy()  # a view would keep them all in memory
    parts = [
        part.clip(emission.family.limits[0] if emission.family.support in ("reals", "bounded") else 0)
        for emission, part in _split(emissions, smoothed[steps])
    ]
    points = np.hstack([emission.family.stabilised(part) for emission, part in zip(emissions, parts, strict=True)])
    points = rankdata(points, axis=0) if by_rank else points
    members, stay = cluster(points, n_states, int(rng.integers(2**31))), max(0.5, 1 - 1 / window)
    natural = _natural(emissions, sequences, np.hstack(parts), members, rng)
    return Start(natural, stay * torch.eye(n_states).double() + (1 - stay) / n_states, steps, members)


def from_short_runs(
    emissions: Sequence[Emission], sequences: Sequences, n_states: int, rng: np.random.Generator, hard: bool
) -> Start | None:
    """Start from the best of many short EM runs on stretches of the series. With `hard`, they ignore the chain.

    To bound the work, they see only a sample of the steps and of the columns. Returns None where they have too little
    to go on, and for many columns of bits or labels, whose states k-means already finds.
    """
    wide = sum(len(emission.columns) for emission in emissions) > MANY_COLUMNS
    if wide and all(emission.family.support in ("bits", "labels") for emission in emissions):
        return None
    steps, surrogate = _sampled_surrogate(emissions, sequences, MOST_ROWS, rng)
    if (share := affordable_share(surrogate, n_states)) < 1:
        steps, surrogate = _sampled_surrogate(emissions, sequences, int(share * len(steps)) + 1, rng)
    if not 1 < n_states <= min(MOST_CLASSES, len(steps) / 10) or (hard and not surrogate.numbers.size):
        return None
    searched = SurrogateMixture(surrogate.columns, surrogate.weights, rng, None) if hard else surrogate
    members, moves = short_run_em(searched, n_states, rng, hard)
    moves = (surrogate.moves(members.T[None])[0] if hard else moves) + 0.5
    natural = _natural(emissions, sequences, _filled(sequences, steps), members, rng, blurred=False)
    return Start(natural, torch.tensor(moves / moves.sum(1, keepdims=True)), steps, members, fitted=True)


def _sampled_surrogate(
    emissions: Sequence[Emission], sequences: Sequences, n_steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, SurrogateMixture]:
    """About `n_steps` steps in random stretches, and the surrogate of at most `MANY_COLUMNS` of their columns."""
    pieces, steps = sequences.windows(_STRETCH), np.arange(len(sequences.values))
    kept = np.isin(np.arange(len(pieces)), rng.permutation(len(pieces))[: -(-n_steps * len(pieces) // len(steps))])
    steps = steps[kept.repeat(pieces.lengths.numpy())]
    values = np.where(sequences.seen.numpy()[steps] > 0, sequences.values.numpy()[steps], np.nan)
    names = [name for emission in emissions for name in emission.columns]
    if len(names) > MANY_COLUMNS:
        names = [names[index] for index in rng.permutation(len(names))[:MANY_COLUMNS]]
    columns = []
    for emission, part in _split(emissions, values):
        if shown := [index for index, name in enumerate(emission.columns) if name in names]:
            features = part if len(shown) == len(emission.columns) else part[:, shown]  # a label has several
            inputs = sequences.regressors.numpy()[steps][:, emission.places]
            columns.append(SurrogateColumn(emission.family, features, inputs))
    continues = sequences.continues.numpy()[steps] & (np.diff(steps, prepend=-2) == 1)
    return steps, SurrogateMixture(columns, np.ones(len(steps)), rng, continues)


def by_context(
    emissions: Sequence[Emission], sequences: Sequences, n_states: int, rng: np.random.Generator, reach: int
) -> Start:
    """Start from k-means on what each value predicts about the `reach` steps on either side of it.

    The points are the leading singular directions of the cross-covariance between binned values and their neighbours.
    """
    steps = np.arange(min(len(sequences.values), _MAX_CLUSTERED))
    values, parts = _filled(sequences, steps), []
    for emission, part in _split(emissions, values):
        bins = (rankdata(part, "min", axis=0) * 4 * n_states // (len(steps) + 1))[..., None] == np.arange(4 * n_states)
        parts.append(part if emission.family.support in ("bits", "labels") else bins.reshape(len(steps), -1))
    indicators = np.hstack(parts)
    indicators = (indicators - indicators.mean(0)) / np.sqrt(indicators.mean(0) + 3 / len(steps))
    around = np.hstack([sum(np.roll(indicators, way * lag, 0) for lag in range(1, reach + 1)) for way in (-1, 1)])
    axes, singular_values, _ = np.linalg.svd(indicators.T @ around, full_matrices=False)
    members = cluster(indicators @ (axes * singular_values)[:, :n_states], n_states, int(rng.integers(2**31)), n_init=4)
    moves = members[:-1].T @ members[1:] + 1
    natural = _natural(emissions, sequences, values, members, rng)
    return Start(natural, torch.tensor(moves / moves.sum(1, keepdims=True)), steps, members)


def in_segments(
    emissions: Sequence[Emission], sequences: Sequences, n_states: int, rng: np.random.Generator, equal: bool
) -> Start:
    """Start as if a sequence visited the states in order.

    The segments are `equal` in length, or else are found by Ward's clustering of neighbours in the longest sequence.
    """
    lengths, starts, values = sequences.lengths.numpy(), sequences.starts.numpy(), _filled(sequences)
    if equal or lengths.max() <= n_states:
        steps = rng.permutation(len(values))[:_MAX_CLUSTERED]
        states = ((np.arange(len(values)) - starts.repeat(lengths)) * n_states // lengths.repeat(lengths))[steps]
    else:
        steps = starts[lengths.argmax()] + np.arange(0, lengths.max(), 1 + lengths.max() // _MAX_CLUSTERED)
        points = np.hstack([emission.family.stabilised(part) for emission, part in _split(emissions, values[steps])])
        labels = AgglomerativeClustering(n_states, connectivity=sparse.eye(len(steps), k=1)).fit_predict(points)
        states = (np.diff(labels, prepend=labels[0]) != 0).cumsum()
    members = np.eye(n_states)[states]
    return Start(
        _natural(emissions, sequences, values[steps], members, rng), torch.eye(n_states).double(), steps, members
    )


def random_means(emissions: Sequence[Emission], sequences: Sequences, n_states: int, rng: np.random.Generator) -> Start:
    """Start at the data's mean plus noise, with random transitions. The noise only ever lowers a probability."""
    overall = sequences.means().expand(n_states, -1).numpy()
    pairs = _split(emissions, overall, rng.normal(size=overall.shape))
    parts = [
        emission.family.to_natural(
            torch.tensor(noise)
            if emission.family.support == "reals"
            else emission.family.centres(torch.eye(n_states).double(), torch.tensor(mean * np.exp(-np.abs(noise) / 2)))
        )
        for emission, mean, noise in pairs
    ]
    steps = np.arange(min(len(sequences.values), _MAX_CLUSTERED))
    transitions = torch.tensor(rng.dirichlet(np.ones(n_states), n_states))
    return Start(torch.hstack(parts), transitions, steps, np.ones((len(steps), n_states)))


@torch.no_grad()
def start_lines(model: HiddenMarkovModel, sequences: Sequences, start: Start, regroup: bool) -> Start:
    """Start each state's regression of an angle on the best line through its members, since it has many maxima.

    Clustering the angles cannot reveal a steep line. With `regroup`, each state in turn takes the best line through the
    steps that earlier states fit badly, and the steps nearest to that line become its members.
    """
    sample, members = sequences.steps(torch.tensor(start.steps)), torch.tensor(start.members)
    for name, emission, values, seen in model.parts(sample):
        if not (emission.family.period and emission.regressors):
            continue
        table, inputs, angles = model.mechanisms[name], sample.regressors[:, emission.places], values[:, 0]
        left, nearness = torch.ones_like(angles), []
        for state, shares in enumerate(members.T):
            weights = (left if regroup else shares) * seen[:, 0] + 1e-12
            rows = weights.multinomial(min(len(weights), _LINE_STEPS))
            intercept, slopes = best_line(angles[rows], inputs[rows], weights[rows], [*emission.regressors.values()])
            table.natural[state], table.slopes[state] = intercept, slopes
            nearness.append((angles - intercept - inputs @ slopes).cos())
            left *= (1 - nearness[-1]) / 2
        if regroup:
            members = F.one_hot(torch.stack(nearness).argmax(0), len(nearness)).double().where(seen > 0, members)
    return replace(start, members=members.numpy())


@torch.no_grad()
def fit_to_members(model: HiddenMarkovModel, sequences: Sequences, start: Start) -> None:
    """Start the spreads and slopes from each cluster. A very small cluster takes those of the whole sample."""
    members, steps = torch.tensor(start.members), torch.tensor(start.steps)
    members = members.where(members.sum(0) > 3, 1)
    sample = sequences.steps(steps)
    for name, emission, part, _ in model.parts(replace(sample, values=torch.tensor(_filled(sequences, start.steps)))):
        table, family = model.mechanisms[name], emission.family
        if family.extras:
            least = torch.eye(part.shape[1]) * np.exp(2 * table.least_log_scale + 12 * (not start.fitted))
            family.start_extras(table, weighted_moments(members, part)[1] + least)
        if emission.regressors or isinstance(family, ScoredFamily) or (start.fitted and not sample.seen.all()):
            atoms, table.scores = model.atoms(members / len(members), sample)[name], True
            for _ in range(8 if isinstance(family, ScoredFamily) else 3):
                maximise((table, atoms))
            table.scores = False
            table.zero_grad()
            table.mass.zero_()


@torch.no_grad()
def follow_chain(model: HiddenMarkovModel, sequences: Sequences) -> None:
    """Swap the emissions of pairs of states for as long as that raises the likelihood."""
    pieces = sequences.windows(_MAX_CLUSTERED)
    start, moves, kernel, lengths = model.trellis(pieces[torch.arange(int((pieces.starts < _MAX_CLUSTERED).sum()))])
    order, best = torch.arange(len(start)), log_likelihood(start, moves, kernel, lengths).sum()
    for first, second in [*combinations(range(len(start)), 2)] * (3 if len(start) <= _MOST_REORDERED else 0):
        swapped = order.index_copy(0, torch.tensor([first, second]), order[[second, first]])
        if (score := log_likelihood(start, moves, kernel[:, swapped], lengths).sum()) > best:
            order, best = swapped, score
    for _, table in model.emitters():
        for parameter in table.parameters():
            if parameter.requires_grad and len(parameter) == len(order):
                parameter.copy_(parameter[order])


def _filled(sequences: Sequences, steps: np.ndarray | slice = np.s_[:]) -> np.ndarray:
    """The values at these steps, with each gap filled by its feature's mean."""
    return np.where(sequences.seen.numpy()[steps] > 0, sequences.values.numpy()[steps], sequences.means().numpy())


def _split(emissions: Sequence[Emission], *arrays: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Each emission, with its own features of every array."""
    edges = np.cumsum([emission.width for emission in emissions])[:-1]
    return zip(emissions, *(np.split(array, edges, -1) for array in arrays), strict=True)


def _natural(
    emissions: Sequence[Emission],
    sequences: Sequences,
    values: np.ndarray,
    members: np.ndarray,
    rng: np.random.Generator,
    blurred: bool = True,
) -> Tensor:
    """Each cluster's means, a little apart even where clusters coincide. An empty one takes the overall mean."""
    sizes, overall, parts = members.sum(0)[:, None], sequences.means().numpy(), []
    noises = np.abs(rng.normal(size=(len(sizes), len(overall))))
    for emission, features, typical, noise in _split(emissions, values, overall, noises):
        family, totals = emission.family, members.T @ features
        if isinstance(family, ScoredFamily):
            shares = (members.T + 1e-6) / (sizes + 1e-6 * len(members))
            means = family.centres(torch.tensor(shares), torch.tensor(features)).numpy()
        elif family.support in ("bits", "labels"):
            blur = family.start_blur * blurred * sizes + 0.1
            means = (totals + blur * typical) / (sizes + blur) * np.exp(-0.01 * noise)
        elif family.support == "counts":
            rates = np.where(sizes > 0, totals / sizes.clip(1), typical)
            reach = 30 * np.sqrt(rates + 1)  # so that a distant group does not bias this rate
            means = (totals + 0.1 * np.clip(typical, rates - reach, rates + reach)) / (sizes + 0.1)
            means *= np.exp(-np.minimum(0.01, 0.3 / np.sqrt(means)) * noise)
        else:
            means = np.where(sizes > 0, totals / sizes.clip(1), noise)
        parts.append(family.to_natural(torch.tensor(means)))
    return torch.hstack(parts)

"""The network of an amortised backward map, and the features of a sequence that it reads at each step."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.networks import MakeNetwork, build_network
from otpdag.hmm.sequences import Sequences

# Windows, as (first, last) offsets from a step. Most of them look ahead, since the chain already carries the past.
ALONE = ((0, 0),)
AROUND = ((0, 0), (1, 1), (2, 2), (-1, -1), (1, 4), (1, 16), (-8, -1))
_N_KNOTS = 8  # the quantiles of each column; more separate closer values, and widen the network's input


class WindowReader(nn.Module):
    """Computes the logits of each step's state from the standardised means of some `windows` around it.

    A window stays within its sequence, and skips missing values. With `by_rank`, it also averages a piecewise-linear
    encoding of each value between its column's quantiles. That separates close values, however distant the others are.
    """

    windows: Tensor
    centre: Tensor
    scale: Tensor
    knots: Tensor
    ranked: Tensor

    def __init__(
        self,
        make: MakeNetwork,
        training: Sequences,
        n_states: int,
        windows: Sequence[tuple[int, int]],
        by_rank: bool = False,
    ) -> None:
        super().__init__()
        self.register_buffer("windows", torch.tensor(windows), persistent=False)
        centre = training.means()
        variance = ((training.values - centre).square() * training.seen).sum(0) / training.seen.sum(0).clamp_min(1)
        self.register_buffer("centre", centre)
        self.register_buffer("scale", variance.sqrt().clamp_min(0.1))
        values = training.values.where(training.seen > 0, torch.nan)[:: 1 + len(training.values) // 10_000]
        ranked = [index for index, column in enumerate(values.T) if by_rank and len(column.nan_to_num().unique()) > 2]
        knots = values[:, ranked].nanquantile(torch.linspace(0, 1, _N_KNOTS).double(), 0) if ranked else centre
        self.register_buffer("ranked", torch.tensor(ranked, dtype=torch.long), persistent=False)
        self.register_buffer("knots", knots, persistent=False)
        width = (len(centre) + (_N_KNOTS - 1) * len(self.ranked)) * len(windows) + training.regressors.shape[1]
        self.network = build_network(make, width + training.covariates.shape[1], n_states)
        self._last: tuple[Sequences, Tensor] | None = None  # whole-data steps read the same sequences each time

    def forward(self, sequences: Sequences) -> Tensor:
        if self._last is None or self._last[0] is not sequences:
            inputs = torch.hstack([self._means(sequences), sequences.regressors, sequences.drivers])
            self._last = sequences, inputs.float()
        return self.network(self._last[1])

    def _means(self, sequences: Sequences) -> Tensor:
        values, seen = (sequences.values - self.centre) / self.scale, sequences.seen
        if len(self.ranked):
            ramps = (sequences.values[:, None, self.ranked] - self.knots[:-1]) / self.knots.diff(dim=0).clamp_min(1e-12)
            values = torch.hstack([values, 2 * ramps.clamp(0, 1).flatten(1) - 1])
            seen = torch.hstack([seen, seen[:, self.ranked].repeat(1, _N_KNOTS - 1)])
        if len(self.windows) == 1:
            return values * seen
        steps, owners = torch.arange(len(values), device=values.device), (~sequences.continues).cumsum(0) - 1
        opening, closing = (
            edges[owners].unsqueeze(-1) for edges in (sequences.starts, sequences.starts + sequences.lengths)
        )
        first, end = (
            (steps.unsqueeze(-1) + offsets).clamp(opening, closing)
            for offsets in (self.windows[:, 0], self.windows[:, 1] + 1)
        )
        totals = F.pad(torch.stack([values * seen, seen], 1).cumsum(0), (0, 0, 0, 0, 1, 0))
        sums, counts = (totals[end] - totals[first]).unbind(-2)
        return (sums / counts.clamp_min(1)).flatten(1)

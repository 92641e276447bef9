"""A graph as a simulator of rows like some given ones: with their inputs and their gaps."""

from copy import deepcopy
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from otpdag.core.seeding import seeded
from otpdag.fit.coordinates import coordinates_of
from otpdag.forward.calls import Simulator
from otpdag.forward.moments import Comparison
from otpdag.forward.projections import Projections
from otpdag.forward.quantiles import Quantiles
from otpdag.forward.refinement import Estimate, refine
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.embedding import Embedding
from otpdag.network.fitting.units import parameter_ranges


class GraphSimulator(Simulator):
    """A copy on the CPU, whose points are its free parameters. `rows` have equal weights."""

    def __init__(self, network: Network, rows: Tensor, every_pair: bool = False) -> None:
        self.network, self.rows = deepcopy(network).cpu().eval(), rows.cpu()
        self.coordinates, self.embedding = (
            coordinates_of(self.network.mechanisms.members),
            Embedding(self.network, self.rows),
        )
        super().__init__([f"parameter {index}" for index in range(len(self.coordinates))], list(self.embedding.owners))
        self.data, (mixtures, pairs) = (
            self.embedding.of_rows(self.network, self.rows).numpy(),
            self.embedding.mixtures(every_pair),
        )
        self.start = np.array([coordinate.value for coordinate in self.coordinates])
        smooth = every_pair or any(
            variable.size or name in network.counts for name, variable in network.variables.items()
        )
        moments = partial(
            Quantiles, self.data, Projections(self.data, mixtures), [*self.columns, *pairs], smooth=smooth
        )
        self.comparison = Comparison(self, self.data, moments)

    def move_to(self, point: np.ndarray) -> None:
        for coordinate, value in zip(self.coordinates, point, strict=True):
            coordinate.tensor.data.view(-1)[coordinate.index] = value

    def refined(
        self, seed: int, stay: bool = False, reaches: dict[str, Tensor] | None = None, rough: bool = False
    ) -> Estimate:
        """By Gauss–Newton steps from the present parameters. With `stay`, they are only measured."""
        reaches = reaches or parameter_ranges(self.network, self.rows)
        names = {id(parameter): name for name, parameter in self.network.named_parameters()}
        widest = [
            float(reaches[names[id(coordinate.tensor)]].flatten()[coordinate.index]) for coordinate in self.coordinates
        ]
        sizes = np.minimum(np.abs(self.start).clip(1), widest)
        spread = 2 * sizes / len(self.rows) ** 0.5
        estimate = cast(Estimate, refine(self.comparison, self.start, spread, sizes / 2, seed, stay, rough=rough))
        self.move_to(estimate.point)
        return estimate

    def _call(self, point: np.ndarray, n_rows: int, seed: int) -> np.ndarray:
        self.move_to(point)
        columns = self.network.columns(self.rows[torch.arange(n_rows) % len(self.rows)])
        with seeded(seed), torch.no_grad():
            return self.embedding.points(self.network.traced_sample(columns)[0], columns).numpy()

"""Scores and posteriors of a fitted network. A row's answer never depends on the other rows."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from otpdag.core.seeding import seeded
from otpdag.families.base import Variable
from otpdag.models.network.base import Network
from otpdag.models.network.dag import DAG
from otpdag.models.network.otp import Posterior, RowCoupling

_PARTICLES = 256
_ENTRIES_PER_BLOCK = 1_000_000


class FittedNetwork:
    """A copy on the CPU of what any method has learned, with the exact coupling to answer questions."""

    def __init__(self, dag: DAG, variables: Mapping[str, Variable], state: Mapping[str, Tensor]) -> None:
        """`state` holds the mechanisms, and a coupling's proposal if the method has trained one."""
        with seeded(0):
            self.model = Network(dag, variables, 1).eval()
            self.coupling = RowCoupling(self.model).eval()
        self.model.load_state_dict({name: state[name] for name in self.model.state_dict()})
        self.coupling.load_state_dict(state, strict=False)

    def state(self) -> dict[str, Tensor]:
        return {**self.model.state_dict(), **self.coupling.state_dict()}

    def is_exact(self, rows: Tensor) -> bool:
        return not self.coupling.plan(rows).sampled and not self.model.simulates

    @torch.no_grad()
    def log_likelihoods(self, rows: Tensor) -> Tensor:
        """log p(observed cells) of each row, in the user's units."""
        model, parts = self.model, []
        for posterior in self._posteriors(rows):
            total = posterior.log_evidence
            for name in posterior.settled:
                atoms = posterior.atoms[name]
                total = total + (model.mechanisms[name](*atoms.parents).log_prob(atoms.value) * atoms.weight)[:, 0]
            parts.append(total)
        columns = model.columns(rows)
        shown = ((~columns[name].isnan()).double() * math.log(model.variables[name].scale) for name in model.reals)
        return torch.cat(parts) - sum(shown)

    @torch.no_grad()
    def hidden_posteriors(self, rows: Tensor) -> dict[str, Tensor]:
        """For each hidden node, (rows, states) probabilities or (rows, 2) mean and standard deviation."""
        parts: dict[str, list[Tensor]] = {name: [] for name in self.model.graph.hidden}
        for posterior in self._posteriors(rows):
            for name, found in parts.items():
                atoms = posterior.atoms[name]
                if self.model.variables[name].size:
                    found.append(atoms.weight.flatten(1, -2).sum(1))
                else:
                    mean, square = ((atoms.weight * atoms.value**power).flatten(1).sum(1) for power in (1, 2))
                    found.append(torch.stack([mean, (square - mean**2).clamp_min(0).sqrt()], -1))
        return {name: torch.cat(found) for name, found in parts.items()}

    def _posteriors(self, rows: Tensor) -> Iterator[Posterior]:
        """Every row gets the same quasi-random particles, and a simulator the same noise."""
        plan = self.coupling.plan(rows)
        sobol = SobolEngine(max(1, len(self.coupling.proposed)), scramble=True, seed=0)
        uniform = sobol.draw(_PARTICLES, dtype=torch.float64).unsqueeze(0)
        per_row = max(plan.largest, len(self.model.variables)) * (_PARTICLES if plan.sampled else 1)
        for block in rows.split(1 if self.model.simulates else max(1, _ENTRIES_PER_BLOCK // per_row)):
            with seeded(0):
                yield self.coupling.posterior(self.model, block, uniform=uniform)

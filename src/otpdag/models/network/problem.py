"""Rows to fit a user's graph to."""

from dataclasses import dataclass

from torch import Tensor

from otpdag.families.base import Variable
from otpdag.models.network.base import Network
from otpdag.models.network.dag import DAG
from otpdag.models.network.otp import RowCoupling
from otpdag.models.network.starts import initialise


@dataclass
class NetworkProblem:
    task: str
    dag: DAG
    variables: dict[str, Variable]
    rows: Tensor
    seed: int
    validation: Tensor | None

    def sample(self) -> Tensor:
        return self.rows[:500]

    def blank(self) -> Network:
        return Network(self.dag, self.variables, len(self.rows))

    def initialise(self, models: list[Network], init: str | None) -> None:
        for index, model in enumerate(models):
            initialise(model, self.rows, from_data=init == "data" and index != 1)  # one wild card

    def coupled_starts(self, count: int | None, init: str | None) -> tuple[list[Network], list[RowCoupling]]:
        models = [self.blank() for _ in range(count or 1)]
        couplings = [RowCoupling(model) for model in models]
        self.initialise(models, init)
        return models, couplings

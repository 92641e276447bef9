"""The topics of `otp`, and arithmetic on arrays of topics × words that avoids allocating new ones.

With 200 topics and 50,000 words, such an array has 40 MB. Having the system map that much fresh memory for torch takes
ten times as long as one pass over it in place.
"""

import numpy as np
import torch
from torch import Tensor

from otpdag.core.coupling import Atoms
from otpdag.core.families.categorical import Labels
from otpdag.core.families.table import Table
from otpdag.core.ranks import mean_over_ranks


class TopicTable(Table):
    """A categorical `Table` with a row for each topic. It takes the same step as any other, but in place."""

    def forward(self, *parents: Tensor) -> Labels:
        """The word distributions of all topics. The coupling has one atom for each topic, in order."""
        return Labels(logits=self.natural)

    @torch.no_grad()
    def natural_step(self, atoms: Atoms, rate: float, term_weight: float = 1.0) -> None:
        """A natural-gradient step, which here is that of stepwise EM (Cappé and Moulines 2009)."""
        mass, before = mean_over_ranks(atoms.weight).unsqueeze(-1) + self.pseudo_count, self.mass[:, :1]
        mass = torch.where(before > 0, before.lerp(mass, rate), mass)
        self.mass.copy_(mass)
        if self.natural.grad is not None:
            step = rate / mass.clamp_min(1e-30)
            topics = softmax_in_place(self.natural).mul_(1 - step * self.pseudo_count)
            topics.addcmul_(step, self.natural.grad, value=-1 / term_weight)
            topics.addcmul_(step, self.prior_mean, value=self.pseudo_count).clamp_min_(1e-12).log_()


def softmax_in_place(logits: Tensor) -> Tensor:
    logits.sub_(logits.amax(-1, keepdim=True)).exp_()
    return logits.div_(logits.sum(-1, keepdim=True))


def contiguous_copy(values: Tensor) -> Tensor:
    """On a CPU the memory comes from NumPy, which asks Linux for huge pages, and so maps it five times as fast."""
    if not values.is_cpu or values.dtype != torch.float32:
        return values.clone(memory_format=torch.contiguous_format)
    return torch.from_numpy(np.empty(values.shape, np.float32)).copy_(values)

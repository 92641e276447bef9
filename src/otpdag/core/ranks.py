"""Keeps running statistics equal across the processes (ranks) of a distributed run."""

import torch.distributed as dist
from torch import Tensor


def mean_over_ranks(tensor: Tensor) -> Tensor:
    if not (dist.is_available() and dist.is_initialized()):
        return tensor
    total = tensor.detach().contiguous().clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


def from_first_rank(tensor: Tensor) -> Tensor:
    if dist.is_available() and dist.is_initialized():
        tensor = tensor.contiguous().clone()
        dist.broadcast(tensor, src=0)
    return tensor

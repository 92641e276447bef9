"""A second device for machines that have none.

Its tensors say "meta" and keep their values on the CPU. As on CUDA, mixing them with CPU tensors raises. Whatever
would make the host wait for a GPU is noted, with its line of otpdag. Every operation is noted too. An LSTM is one
forward and one backward, as it is with cuDNN.
"""

import sys
import traceback
from contextlib import contextmanager
from unittest.mock import patch

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, aten = torch.device("meta"), torch.ops.aten
waits: list[str] = []
operations: list[str] = []

_READ_VALUES = (aten._local_scalar_dense, aten.nonzero, aten.bincount, aten.unique_consecutive, aten.equal)
_TAKE_HOST_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        remote = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)
        remote.held = held
        return remote

    def __repr__(self):
        return f"Remote({self.held})"

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def tolist(self):
        return self.detach().cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _Operations.__torch_dispatch__(None, operation, types, args, kwargs)


def _caller():
    for frame, line in traceback.walk_stack(sys._getframe()):
        if "/src/otpdag/" in (file := frame.f_code.co_filename):
            return f"{file.rpartition('/otpdag/')[2]}:{line}"
    return "elsewhere"


def _held(values):
    return tree_map_only(Remote, lambda each: each.held, values)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), operation.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        local = [each for each in tensors if not isinstance(each, Remote)]
        from_device, destination = len(local) < len(tensors), kwargs.get("device")
        if not from_device and destination != DEVICE:
            return operation(*args, **kwargs)

        operations.append(str(kind))
        indexes = kind in _TAKE_HOST_INDICES and isinstance(args[0], Remote)
        if from_device and kind is not aten.copy_ and not indexes:
            written = operation._schema.is_mutable and any(args[0] is each for each in local)
            if written or any(each.ndim for each in local) or kwargs.get("generator"):
                raise RuntimeError(f"{operation} mixes devices at {_caller()}")
        crosses = kind is aten._to_copy and destination not in (None, args[0].device)
        crosses |= (kind is aten.copy_ or indexes) and any(each.ndim for each in local)
        unsized = operation is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None
        masked = kind is aten.index and any(each.dtype == torch.bool for each in tensors[1:])
        if crosses or unsized or masked or kind in _READ_VALUES:
            waits.append(_caller())

        result = operation(*_held(args), **_held(kwargs) | ({"device": "cpu"} if destination else {}))
        if result is None or destination not in (None, DEVICE) or (kind is aten.copy_ and args[0].device != DEVICE):
            return result
        result = tree_map_only(torch.Tensor, Remote, result)
        return return_and_correct_aliasing(operation, args, kwargs, result) if from_device else result


class _Sparse:
    def __init__(self, held):
        self.held = held

    def values(self):
        return Remote(self.held.values())

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return cls(function(*(each.held for each in args), **(kwargs or {})))


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, options, *tensors):
        operations.append("lstm")
        ctx.inputs = inputs, state, cell, *weights = [tensor.held.detach().requires_grad_() for tensor in tensors]
        with torch.enable_grad():
            ctx.states = torch.lstm(inputs, (state, cell), weights, **options)[0]
        return Remote(ctx.states.detach())

    @staticmethod
    def backward(ctx, to_states):
        operations.append("lstm_backward")
        return None, *map(Remote, torch.autograd.grad(ctx.states, ctx.inputs, to_states.held))


class _Constructors(TorchFunctionMode):
    """These would make a true meta tensor, with no values, before any operation is dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, remote = kwargs or {}, bool(args) and isinstance(args[0], Remote)
        if function is torch.Tensor.new_tensor and remote:
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function is torch.tensor and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.lstm and remote and kwargs:
            return _Lstm.apply(kwargs, args[0], *args[1], *args[2]), None, None
        if function is torch.sparse_csr_tensor and remote:
            return _Sparse(function(*(each.held for each in args[:3]), *args[3:]))
        return function(*args, **kwargs)


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class _Strategy(SingleDeviceStrategy):
    """Swapping keeps each parameter the same object, as a move to CUDA does."""

    def model_to_device(self):
        with patch("torch.__future__._swap_module_params_on_conversion", True):
            super().model_to_device()


@contextmanager
def second_device():
    """Gives the arguments of one Trainer."""
    with patch("torch.optim.adam._device_dtype_check_for_fused"), _Constructors(), _Operations():
        yield {"accelerator": _Accelerator(), "strategy": _Strategy(DEVICE)}

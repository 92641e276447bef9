"""A replayed step is an eager one. A tape of torch's operations stands in for the CUDA graph."""

import re
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import stand_in_device
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from otpdag.fit import replay
from otpdag.fit.loop import train
from scripts import gpu_check


class Tape(TorchDispatchMode):
    """As a capture does, it fixes every Python value and every address, and leaves no effect until it is replayed."""

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, arguments = kwargs or {}, operation._schema.arguments
        given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
        written = [given.get(each.name) for each in arguments if each.alias_info and each.alias_info.is_write]
        if torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        self.overwritten += [(each.detach(), each.clone()) for each in tree_leaves(written) if each is not None]
        result = operation(*args, **kwargs)
        if not operation.is_view and operation.namespace == "aten":
            self.operations.append((operation, args, kwargs, None if written else result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.operations:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=False):
                if torch.is_tensor(old):
                    old.copy_(new)


class TapedDevice:
    captures = 0

    def run(self, step):
        before = len(stand_in_device.waits)
        return step(), len(stand_in_device.waits) > before

    def capture(self, step):
        self.captures += 1
        with torch.random.fork_rng(devices=[]), Tape() as tape:
            result = step()
        with torch.no_grad():
            for tensor, before in reversed(tape.overwritten):
                tensor.copy_(before)
        return result, tape.replay


def fit(estimator, data, device, monkeypatch):
    monkeypatch.setattr("otpdag.fit.replay.device_for", lambda _: device)
    module, _ = estimator.prepare(*data)
    with stand_in_device.second_device() as options:
        train(module, **options)
    return module.history(), estimator.adopt(module)._stored()[1]


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("name", "method", "batch_size"),
    [
        ("topics", "otp_amortised", 10),
        ("topics", "prodlda", 15),  # with a short last batch
        ("poisson", "otp_paper", None),
        ("images", "otp_paper", 3),
        ("images", "otp", 3),
        ("images", "vqvae_ema", 3),
    ],
)
def test_replayed_steps_give_the_eager_fit(tasks, name, method, batch_size, monkeypatch):
    monkeypatch.setattr("otpdag.ot.sinkhorn._ANNEALED_UPDATES", 1)  # the stand-in is slow
    estimator, data = tasks[name]
    estimator.set_params(method=method, max_steps=10 if name == "topics" else 6, batch_size=batch_size)
    device = TapedDevice()
    eager, replayed = (fit(estimator, data, each, monkeypatch) for each in (None, device))
    assert device.captures and replayed[0].equals(eager[0])
    np.testing.assert_equal(replayed[1], eager[1])


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("chorales", {"batch_size": 1}, "differ in shape"),
        ("poisson", {"cost": lambda value, law: (value - law.mean).abs()}, "code of your own"),
        ("poisson", {"divergence": "sinkhorn"}, "reads a value from the device"),
        ("bars", {}, "reads a value from the device"),
    ],
)
def test_a_step_that_cannot_be_captured_runs_eagerly_with_a_note(tasks, name, settings, reason, monkeypatch):
    estimator, data = tasks[name]
    with pytest.warns(UserWarning, match=reason):
        history, _ = fit(
            estimator.set_params(method="otp_paper", max_steps=5, **settings),
            data,
            device := TapedDevice(),
            monkeypatch,
        )
    assert len(history) == 5 and not device.captures


class FrozenDevice(TapedDevice):
    def capture(self, step):
        return step(), lambda: None


class FailingDevice(TapedDevice):
    def capture(self, step):
        raise RuntimeError("operation not permitted")


@pytest.mark.parametrize(
    ("device", "verdict", "way"),
    [
        (TapedDevice, "ok", "a step replayed.*differ by 0"),
        (FrozenDevice, "FAILED", "a step replayed"),
        (FailingDevice, "FAILED", "eager, since the capture failed"),
    ],
)
@pytest.mark.filterwarnings("ignore:This step runs kernel by kernel")
def test_the_gpu_check_reports_the_way_and_fails_on_a_bad_replay(device, verdict, way, monkeypatch, capsys):
    monkeypatch.setattr(replay, "device_for", lambda _: device())
    cell = ["method=otp_paper", "data=generated_counts", "task.stay_probability=0.95"]
    gpu_check.check_cells(["table3"], ["cpu"], cell)
    assert re.match(f"{verdict}: .*{way}", capsys.readouterr().out)


def test_a_fit_that_fails_frees_its_graphs(tasks, monkeypatch):
    monkeypatch.setattr(replay, "device_for", lambda _: TapedDevice())
    estimator, data = tasks["poisson"]
    module, graphs = estimator.set_params(method="otp_paper").prepare(*data)[0], []

    def fail(trainer, module, *_):
        if module._replay.graphs:
            graphs.append(weakref.ref(module._replay))
            raise FloatingPointError

    with pytest.raises(FloatingPointError):
        train(module, callbacks=[pl.callbacks.LambdaCallback(on_train_batch_end=fail)])
    assert graphs[0]() is None


def test_a_failed_capture_restores_the_stream_and_replay_can_be_turned_off(monkeypatch):
    cuda = SimpleNamespace(stream="default")

    @contextmanager
    def on_stream(stream):
        before, cuda.stream = cuda.stream, stream
        try:
            yield
        finally:
            cuda.stream = before

    @contextmanager
    def graph(_, stream):
        cuda.stream = stream
        yield
        raise RuntimeError("capture_end")  # as torch's does, before it leaves the stream

    parts = {"Stream": object, "CUDAGraph": Tape, "current_stream": lambda: cuda.stream}
    for name, part in (parts | {"stream": on_stream, "graph": graph}).items():
        monkeypatch.setattr(torch.cuda, name, part)
    with pytest.raises(RuntimeError, match="capture_end"):
        replay.device_for(torch.device("cuda")).capture(list)
    assert cuda.stream == "default"
    monkeypatch.setenv("OTPDAG_REPLAY", "0")
    assert replay.device_for(torch.device("cuda")) is None

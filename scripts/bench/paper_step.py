"""A step of `otp_paper` beside that of the last release, and on a GPU beside the CPU, eager and replayed."""

import io
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from otpdag.errors import InputError
from otpdag.io.corpora import bars, standard_corpus
from otpdag.io.images import cifar10, waves
from otpdag.topics.words import vocabulary_of
from scripts.bench.measure import Comparison, Meter, Scores

_RELEASE, _ROOT = "abb8e18", Path(__file__).parents[2]
# Only public names, so that both trees run it. The first steps compile and allocate, and are not timed.
_TIMER = """
import pickle, sys, time, numpy, otpdag, pytorch_lightning as pl
kind, settings, data, device, replays = pickle.load(sys.stdin.buffer)
module, batches = getattr(otpdag, kind)(method="otp_paper", random_state=0, **settings).prepare(data)
module.replays, ends, clock = replays, [], time.process_time if device == "cpu" else time.perf_counter
pl.Trainer(
    accelerator=device, devices=1, max_epochs=-1, barebones=True, limit_val_batches=0,
    callbacks=[pl.callbacks.LambdaCallback(on_train_batch_end=lambda *_: ends.append(clock()))],
).fit(module, datamodule=batches)
print(1000 * numpy.median(numpy.diff(ends)[len(ends) // 3 :]), module.history()["loss"].iloc[0])
"""


def _timed(
    released: bool, job: tuple[Any, ...], baseline: str | None, meter: Meter, earlier: dict[str, Scores]
) -> Scores:
    with tempfile.TemporaryDirectory() as folder:
        if released:
            archive = subprocess.run(["git", "archive", _RELEASE, "src"], cwd=_ROOT, capture_output=True)
            if archive.returncode:
                raise InputError(f"This needs a clone whose history holds {_RELEASE}.")
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(folder, filter="data")
        source = {"PYTHONPATH": str(Path(folder if released else _ROOT, "src"))}
        with meter:
            command = [sys.executable, "-W", "ignore", "-c", _TIMER]
            printed = subprocess.check_output(command, input=pickle.dumps(job), env=os.environ | source)
    milliseconds, loss = map(float, printed.split()[-2:])
    ratio = {"times_as_quick": earlier[baseline]["ms_a_step"] / milliseconds} if baseline else {}
    return {"ms_a_step": milliseconds, "first_loss": loss, **ratio}


def _comparison(make: Callable[[bool], tuple[str, str, dict[str, Any], Any]], seed: int, smoke: bool) -> Comparison:
    label, kind, settings, data = make(smoke)
    job = kind, settings | ({"max_steps": 4} if smoke else {}), data
    sides: dict[str, Any] = {
        f"at {_RELEASE}": partial(_timed, True, (*job, "cpu", False), None),
        "otp_paper": partial(_timed, False, (*job, "cpu", False), f"at {_RELEASE}"),
    }
    if torch.cuda.is_available():
        sides["GPU, eager"] = partial(_timed, False, (*job, "cuda", False), "otp_paper")
    if torch.cuda.is_available() and kind == "ImageCodec":  # on text, the exact solve rules out a replay
        sides["GPU, replayed"] = partial(_timed, False, (*job, "cuda", True), "GPU, eager")
    note = "The median step, in CPU time on a CPU. Every seed repeats the same fit."
    return Comparison(f"A step of otp_paper: {label}", "ms_a_step", sides, note)


def _bbc(smoke: bool) -> tuple[str, str, dict[str, Any], Any]:
    corpus = standard_corpus("bbc")
    counts = corpus.counts(vocabulary_of(corpus.texts, 1))
    return "BBC News", "TopicModel", {"paper_model": "corpus", "max_steps": 120}, counts


def _bars(smoke: bool) -> tuple[str, str, dict[str, Any], Any]:
    return "20 bars", "TopicModel", {"n_components": 20, "max_steps": 30}, bars(20, 1000, 200, 0).counts


def _images(smoke: bool) -> tuple[str, str, dict[str, Any], Any]:
    images = waves(0) if smoke else cifar10()
    return images.source.label, "ImageCodec", {"max_steps": 12}, images.train[:640]


COMPARISONS = {f"step_{make.__name__[1:]}": partial(_comparison, make) for make in (_bbc, _bars, _images)}

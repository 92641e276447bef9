"""Lightning's checkpoints, replaced atomically, checked on reading, and opened with `weights_only=True`."""

import io
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from otpdag.errors import InputError
from otpdag.files import atomic_write

FORMAT_VERSION = 4


class SafeCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # torch would report a full disk as a RuntimeError without the file's name
        torch.save(checkpoint, content)
        with atomic_write(Path(path)) as stream:
            stream.write(content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:  # torch.load does not check
                    raise zipfile.BadZipFile("wrong checksum")
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError) as error:
            raise InputError(f"The checkpoint {path} is damaged ({error}). Delete it to start again.") from error
        version = saved.get("format_version", FORMAT_VERSION)  # spawned ranks hand back bare weights this way
        if version > FORMAT_VERSION:
            raise InputError(f"The checkpoint {path} comes from a newer otpdag; upgrade to resume it.")
        if version == 1:  # the weights and Adam's state, without Lightning's own
            adam = saved.pop("adam")
            saved.update({"pytorch-lightning_version": pl.__version__, "lr_schedulers": []})
            saved["optimizer_states"] = [adam] if adam else []
        return saved


class ModelCheckpoint(pl.callbacks.ModelCheckpoint):
    """Lightning's own ignores `train_time_interval` under manual optimisation, which fits in closed form use.

    It has the same name, since that is the key of its state in a checkpoint.
    """

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        as_automatic: Any = SimpleNamespace(automatic_optimization=True)
        super().on_train_batch_end(trainer, as_automatic, outputs, batch, batch_idx)


def migrate(checkpoint: dict[str, Any], fresh: dict[str, Any], optimiser: torch.optim.Optimizer | None) -> None:
    """Fit an earlier format's state to a module whose own is `fresh`."""
    old = checkpoint["state_dict"]
    if checkpoint["format_version"] == 1:
        # Each backward map, and LDA's α, lay directly in its start, and all words had one prior mean.
        renamed = {
            name: name.replace("backward_maps.", "starts.").replace("mechanisms.members.1.alpha", "alpha")
            for name in fresh
        }
        old = {name: old[was] for name, was in renamed.items() if was in old}
        old |= {name: tensor.expand_as(fresh[name]) for name, tensor in old.items() if name.endswith("prior_mean")}
    if checkpoint["format_version"] < 4:
        # Two constants came and went: the zero potentials of Baum–Welch, and an identity matrix in an LSTM.
        kept = {name: tensor for name, tensor in old.items() if name in fresh or not name.endswith("lstm.weight_ih_l0")}
        # A simulator's units lay directly in its module, and a graph had a proposal even where it needed none.
        kept = {
            f"scale.{name}" if name in ("units", "effects", "sizes") else name: tensor for name, tensor in kept.items()
        }
        kept = {name: tensor for name, tensor in kept.items() if name in fresh or ".proposal." not in name}
        kept = {name: tensor for name, tensor in fresh.items() if name.endswith("balance.potential")} | kept
        checkpoint["state_dict"] = kept = {re.sub(r"^ground\.", "projections.", name): kept[name] for name in kept}
        if _is_revised(kept, fresh):
            warnings.warn(
                "The method has been revised since this checkpoint. It goes on from the checkpoint's model.",
                stacklevel=1,
            )
            checkpoint["state_dict"], checkpoint["optimizer_states"] = _from_model(kept, fresh), []
    # Tables that Adam moved when the checkpoint was written may take natural steps now.
    states = [optimiser.state_dict()] if optimiser else []
    sizes = [
        sum(len(group["params"]) for state in side for group in state.get("param_groups", ()))
        for side in (states, checkpoint.get("optimizer_states", ()))
    ]
    if sizes[0] != sizes[1] or not optimiser:
        checkpoint["optimizer_states"] = states


def _is_revised(old: dict[str, Any], fresh: dict[str, Any]) -> bool:
    """Whether the method's own state has other parts now. A model of other shapes is another fit's, and is refused."""
    own = {name for name in (*old, *fresh) if not name.startswith("starts.0.")}
    return bool(old["_extra_state"].get("memory", {}).keys() - fresh["_extra_state"]["memory"].keys()) or any(
        getattr(old.get(name), "shape", name in old) != getattr(fresh.get(name), "shape", name in fresh) for name in own
    )


def _from_model(old: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """A new run whose every start is the old run's leader."""
    winner = old["_extra_state"]["winner"]
    leader = f"starts.{int(old['race_losses'].argmin()) if winner is None else winner}."
    return {
        name: old[re.sub(r"^starts\.\d+\.", leader, name)] if name.startswith("starts.") else tensor
        for name, tensor in fresh.items()
    }

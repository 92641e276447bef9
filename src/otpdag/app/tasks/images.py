"""The task of learning discrete codes for images (Table 4)."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.tasks.base import Metrics, Task
from otpdag.fit.loop import torch_device
from otpdag.images import perceptual
from otpdag.images.estimator import ImageCodec
from otpdag.images.metrics import RELEASED_SIZE, code_perplexity, frechet_distance, mean_score, psnr, ssim
from otpdag.images.pictures import Usage, code_usage, sheet, strip, to_text
from otpdag.io.image_files import read_images

# Images smaller than SSIM's window get no SSIM. Pictures and learning curves use a sample of the images: a larger one
# gives steadier curves, and slows training.
_SSIM_WINDOW, _SAMPLE = 11, 64


class ImageTask(Task):
    """Every score is taken on images decoded from integer codes."""

    estimator, data_sets = ImageCodec, ("cifar10", "mnist", "svhn", "waves", "file")

    def load(self) -> None:
        if self.own_data:
            channels = self.saved and self.saved.n_channels_
            self.images = read_images(self.path(), self.inputs.get("size") or self.data["size"], channels)
            held = self.held_out(len(self.images.train))
            self.train, self.test = self.images.train[~held], self.images.train[held if held.any() else ~held]
        else:
            self.images = self.loader()
            self.train, self.test = self.images.train, self.images.test
        self.source, self.test = self.images.source, self.test[: self.options["test_images"]]
        self.inputs["size"] = list(self.train.shape[1:3])

    def announce(self, device: str) -> None:
        self.device, self.networks, self.not_measured = torch_device(device), {}, {}
        if self.own_data or not self.options["perceptual"]:
            return
        folder = self.options["weights"] and Path(self.options["weights"]).expanduser()
        loaders: dict[str, Callable[[], Any]] = {
            "LPIPS": partial(perceptual.load_lpips, folder, self.device),
            "LPIPS (VGG)": partial(perceptual.load_lpips_vgg, folder, self.device),
            "rFID": partial(perceptual.load_inception, folder, self.device),
        }
        if self.seed < self.options["dino_seeds"]:
            loaders["FD-DINOv2"] = partial(perceptual.load_dino, self.device)
        for name, load in loaders.items():
            try:
                self.networks[name] = load()
            except Exception as error:  # a missing extra, download or key: none is worth losing the run for
                self.not_measured[name] = type(error).__name__
                warnings.warn(
                    f"{name} will read 'not measured': its weights did not load ({error!r:.200}). "
                    "See docs/reproducing.md, and task.weights=FOLDER.",
                    stacklevel=1,
                )

    def __getstate__(self) -> dict[str, Any]:
        """Spawned ranks score nothing, so the pretrained networks stay behind."""
        return {**vars(self), "networks": {}}

    def parameters(self) -> dict[str, Any]:
        return {"n_codes": self.options["n_codes"], "width": self.options["width"]}

    def training_data(self) -> tuple[Any, ...]:
        return (self.train,)

    def evaluate(self, fitted: ImageCodec) -> Metrics:
        codes = fitted.encode(self.test)
        self.usage, self.copies = _usage(fitted, codes), fitted.decode(codes)
        score = partial(mean_score, originals=self.test, copies=self.copies, device=self.device)
        metrics: Metrics = {
            "psnr": score(psnr),
            "perplexity": code_perplexity(self.usage),
            "test_images": len(codes),
        }
        if min(self.test.shape[1:3]) >= _SSIM_WINDOW:
            metrics["ssim"] = score(ssim)
        if self.own_data:
            return metrics
        lpips, lpips_vgg = self.networks.get("LPIPS"), self.networks.get("LPIPS (VGG)")
        return {
            **metrics,
            "psnr_256": score(psnr, size=RELEASED_SIZE),
            "ssim_256": score(partial(ssim, uniform_window=True), size=RELEASED_SIZE, batch_size=1),
            "lpips": lpips and score(lpips, batch_size=16),
            "lpips_256": lpips and score(lpips, size=RELEASED_SIZE, batch_size=16),
            "lpips_vgg": lpips_vgg and score(lpips_vgg, batch_size=16),
            "rfid": self._frechet("rFID", None),
            "fd_dinov2": self._frechet("FD-DINOv2", perceptual.DINO_SIZE),
        }

    def curve_point(self, fitted: ImageCodec) -> Metrics:
        originals = self.test[:_SAMPLE]
        return {} if self.own_data else {"psnr": mean_score(psnr, originals, fitted.decode(fitted.encode(originals)))}

    def _frechet(self, name: str, size: int | None) -> float | None:
        if name not in self.networks:
            return None
        features = partial(perceptual.features_of, self.networks[name], size=size, device=self.device)
        return frechet_distance(features(self.test), features(self.copies))

    def pictures(self, fitted: ImageCodec) -> dict[str, Figure]:
        codes = fitted.encode(self.train[:_SAMPLE])
        usage = Usage(str(fitted.method), _usage(fitted, codes))
        return {
            "reconstructions": sheet({"original": strip(self.train), "decoded": strip(fitted.decode(codes))}),
            "code_usage": code_usage({f"the first {len(codes)} images": [usage]}),
        }

    def details(self, fitted: ImageCodec, module: Any) -> dict[str, Any]:
        details: dict[str, Any] = {"not_measured": self.not_measured, "dino_size": perceptual.DINO_SIZE}
        if self.seed == 0:
            strips = {"originals": to_text(strip(self.test)), "copies": to_text(strip(self.copies))}
            details.update(strips, usage=self.usage.tolist())
        return details

    def outputs(self, fitted: ImageCodec) -> dict[str, Any]:
        return {
            "codes.npz": {"codes": fitted.encode(self.images.train)},
            "images.csv": pd.DataFrame({"image": list(self.images.names)}).reset_index(),
        }


def _usage(fitted: ImageCodec, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes.ravel(), minlength=len(fitted.codebook_))

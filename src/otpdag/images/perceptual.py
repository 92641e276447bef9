"""Scores that need pretrained networks: LPIPS (Zhang et al. 2018), and features for the Fréchet distance.

The features are those of Inception (Heusel et al. 2017) or DINOv2 (Oquab et al. 2023). A score is not measured unless
its standard weights are available.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from otpdag.errors import import_extra
from otpdag.images.metrics import PairScore, full_precision, unit_batches

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
INCEPTION_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth"
)
VGG_MODEL = "timm/vgg16.tv_in1k"  # torchvision's VGG16 weights, on the Hugging Face hub
DINO_MODEL, DINO_SIZE = "facebook/dinov2-small", 84

Features = Callable[[Tensor], Tensor]


def weights_file(url: str, folder: Path | None) -> Path:
    """The path of a file of weights: in `folder` if one is given, and otherwise downloaded to torch's cache."""
    path = (folder or Path(torch.hub.get_dir()) / "checkpoints") / url.rsplit("/", 1)[1]
    if not path.is_file():
        if folder is not None:
            raise FileNotFoundError(f"there is no {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rsplit("-", 1)[1])
    return path


def load_lpips(folder: Path | None, device: torch.device) -> PairScore:
    """LPIPS on AlexNet, as the paper has it. torchmetrics' cannot read its weights from a folder."""
    return _lpips("alex", torch.load(weights_file(ALEXNET_URL, folder), map_location="cpu", weights_only=True), device)


def load_lpips_vgg(folder: Path | None, device: torch.device) -> PairScore:
    """LPIPS on VGG16. Its values are on another scale than AlexNet's."""
    if folder is None:
        path = import_extra("huggingface_hub", "images").hf_hub_download(VGG_MODEL, "model.safetensors")
    else:
        path = folder / "vgg16.safetensors"
    return _lpips("vgg", import_extra("safetensors.torch", "images").load_file(path), device)


def _lpips(network: str, weights: dict[str, Tensor], device: torch.device) -> PairScore:
    with warnings.catch_warnings(action="ignore"):  # lpips calls torchvision in a deprecated way
        model = import_extra("lpips", "images").LPIPS(net=network, pnet_rand=True, verbose=False)
    # lpips keeps torchvision's layer numbers, as "slice2.3.weight" for "features.3.weight". All must be there.
    model.net.load_state_dict({key: weights[f"features.{key.split('.', 1)[1]}"] for key in model.net.state_dict()})
    model.to(device).eval()
    return lambda copies, originals: model(_rgb(copies), _rgb(originals), normalize=True)


def load_inception(folder: Path | None, device: torch.device) -> Features:
    """The pool features of the FID reference, which resizes to 299×299 itself."""
    path = weights_file(INCEPTION_URL, folder)
    extractor = import_extra("torch_fidelity.feature_extractor_inceptionv3", "images").FeatureExtractorInceptionV3
    model = extractor("inception-v3-compat", ["2048"], feature_extractor_weights_path=str(path)).to(device).eval()
    return lambda pixels: model((_rgb(pixels) * 255).round().byte().contiguous())[0]


def load_dino(device: torch.device) -> Features:
    """The class token of DINOv2, for pixels at `DINO_SIZE`."""
    model: Any = import_extra("transformers", "images").Dinov2Model.from_pretrained(DINO_MODEL).to(device).eval()
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)[..., None, None]
    return lambda pixels: model(pixel_values=(_rgb(pixels) - mean) / spread).pooler_output


@torch.no_grad()
def features_of(network: Features, images: np.ndarray, size: int | None, device: torch.device) -> np.ndarray:
    with full_precision():
        return torch.cat([network(batch).cpu() for batch in unit_batches(images, 16, size, device)]).numpy()


def _rgb(pixels: Tensor) -> Tensor:
    return pixels[:, :3] if pixels.shape[1] >= 3 else pixels[:, :1].expand(-1, 3, -1, -1)

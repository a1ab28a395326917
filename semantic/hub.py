"""Frozen, label-free DINOv2 models from the Hugging Face hub, as teachers or as backbones."""

import hashlib
from collections.abc import Callable

import torch
import torch.nn.functional as F
from huggingface_hub import cached_assets_path
from torch import Tensor, nn

from semlink.phy.errors import InputError
from semlink.semantic.architecture import Hub
from semlink.semantic.batches import fingerprint, to_float
from semlink.semantic.storage import read_tensors, write_tensors

_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
_IMAGES_PER_FILE = 1000
_IMAGES_PER_CALL = 4  # more would spill out of a CPU's cache
_IMAGES_PER_GPU_CALL = 256


class HubBackbone(nn.Module):
    """Float images `[images, C, H, W]` in [0, 1] to the model's class token `[images, width]`."""

    def __init__(self, architecture: Hub, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        try:
            from transformers import AutoModel
            from transformers.utils import logging
        except ImportError:
            raise InputError(
                f"{architecture.name} needs the teacher extra: pip install '.[teacher]'"
            ) from None
        logging.disable_progress_bar()
        try:
            self.model = AutoModel.from_pretrained(architecture.name, use_safetensors=True).eval()
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"cannot load {architecture.name}: {reason}") from None
        kind = ", ".join(self.model.config.architectures or ["model of no stated kind"])
        if kind not in ("Dinov2Model", "Dinov2WithRegistersModel"):
            raise InputError(
                f"{architecture.name} is a {kind}; only a plain Dinov2Model, which is trained "
                "without labels, is supported"
            )
        self.pixels = architecture.pixels
        self.sha256 = fingerprint(*self.model.state_dict().values())
        self.model.to(dtype)

    def forward(self, images: Tensor) -> Tensor:
        tokens = []
        for few in images.split(_IMAGES_PER_CALL if images.is_cpu else _IMAGES_PER_GPU_CALL):
            large = F.interpolate(few, (self.pixels, self.pixels), mode="bicubic").clamp(0, 1)
            pixels = (large - _MEAN.to(large)) / _STD.to(large)
            tokens.append(self.model(pixel_values=pixels.to(self.model.dtype)).pooler_output)
        return torch.cat(tokens).float()

    @torch.no_grad()
    def cached(self, images: Tensor, on_progress: Callable[[int, int], None]) -> Tensor:
        """The tokens of uint8 images, kept in the hub's assets cache under a hash of the weights,
        the settings and the images. An interrupted call loses at most 1,000 images' work."""
        folder = cached_assets_path("semlink", "features")
        tokens = []
        for index, part in enumerate(images.split(_IMAGES_PER_FILE)):
            on_progress(index * _IMAGES_PER_FILE, len(images))
            key = f"{self.sha256} {self.pixels} {self.model.dtype} {fingerprint(part)}"
            path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.safetensors"
            if not path.exists():
                write_tensors(path, {"tokens": self(to_float(part.to(self.model.device)))})
            tokens.append(read_tensors(path)[0]["tokens"])
        on_progress(len(images), len(images))
        return torch.cat(tokens)

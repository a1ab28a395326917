"""Frozen, label-free DINOv2 models from the Hugging Face hub, as teachers or as backbones."""

import hashlib
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from huggingface_hub import cached_assets_path
from torch import Tensor, nn

from semlink.phy.errors import InputError, missing_extra
from semlink.semantic.architecture import Hub
from semlink.semantic.batches import fingerprint, infer, to_float
from semlink.semantic.output_store import OutputStore

_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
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
            raise missing_extra(architecture.name, "teacher") from None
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
        self._store: OutputStore | None = None

    def forward(self, images: Tensor) -> Tensor:
        size = self.pixels, self.pixels
        return torch.cat([tokens[:, 0].float() for tokens in self._tokens(images, size)])

    def spatial(self, images: Tensor) -> Tensor:
        """The patches' tokens `[images, width, rows, columns]`. The shorter side has `pixels`."""
        patch = self.model.config.patch_size
        scale = self.pixels / min(images.shape[2:]) / patch
        rows, columns = (round(side * scale) for side in images.shape[2:])
        tokens = torch.cat([*self._tokens(images, (rows * patch, columns * patch))])
        patches: Tensor = tokens[:, -rows * columns :].unflatten(1, (rows, columns))
        return patches.permute(0, 3, 1, 2)

    @torch.no_grad()
    def cached(
        self, images: Tensor, on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> Tensor:
        """The class tokens of uint8 images. Each is kept in the hub's assets cache, under hashes
        of the weights, the settings and that image, and does not depend on the other images."""
        device, dtype = self.model.device, self.model.dtype
        key = f"{self.sha256} {self.pixels} {dtype} {device.type}"
        folder = cached_assets_path("semlink", "tokens", hashlib.sha256(key.encode()).hexdigest())
        if self._store is None or self._store.folder != folder:
            self._store = OutputStore(folder)

        def compute(some: Tensor) -> Tensor:
            size = _IMAGES_PER_CALL if device.type == "cpu" else _IMAGES_PER_GPU_CALL
            return infer(lambda few: self(to_float(few.to(device))).cpu(), some, size)

        return self._store.outputs(images, compute, on_progress)

    def _tokens(self, images: Tensor, size: tuple[int, int]) -> Iterator[Tensor]:
        most = _IMAGES_PER_CALL if images.is_cpu else _IMAGES_PER_GPU_CALL
        for few in [images] if torch.compiler.is_exporting() else images.split(most):
            shrinks = few.shape[2] > size[0] or few.shape[3] > size[1]
            scaled = F.interpolate(few, size, mode="bicubic", antialias=shrinks).clamp(0, 1)
            pixels = (scaled - _MEAN.to(scaled)) / _STD.to(scaled)
            yield self.model(pixel_values=pixels.to(self.model.dtype)).last_hidden_state

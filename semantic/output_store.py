"""A slow network's outputs on disk, each under the hash of its image."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.semantic.batches import fingerprint
from semlink.semantic.storage import read_tensors, write_tensors

_IMAGES_PER_FILE = 1000


class OutputStore:
    """Files are only ever added, so several processes may share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places: dict[bytes, tuple[Path, int]] = {}
        for path in sorted(folder.glob("*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    self._note(path, file.get_tensor("images"))
            except SafetensorError:
                raise InputError(f"{path}, in a cache, is damaged; delete it") from None

    def outputs(
        self,
        images: Tensor,
        compute: Callable[[Tensor], Tensor],
        on_progress: Callable[[int, int], None],
    ) -> Tensor:
        """Compute those that are not yet kept. An interrupted call loses at most 1,000."""
        keys = [bytes.fromhex(fingerprint(image)) for image in images]
        missing = list({key: n for n, key in enumerate(keys) if key not in self._places}.values())
        for first in range(0, len(missing), _IMAGES_PER_FILE):
            on_progress(len(images) - len(missing) + first, len(images))
            rows = missing[first : first + _IMAGES_PER_FILE]
            hashes = torch.tensor([list(keys[row]) for row in rows], dtype=torch.uint8)
            path = self.folder / f"{fingerprint(hashes)}.safetensors"
            write_tensors(path, {"images": hashes, "outputs": compute(images[rows])})
            self._note(path, hashes)
        on_progress(len(images), len(images))
        wanted = defaultdict(list)
        for number, key in enumerate(keys):
            path, row = self._places[key]
            wanted[path].append((number, row))
        found: dict[int, Tensor] = {}
        for path, pairs in wanted.items():
            numbers, rows = map(list, zip(*pairs, strict=True))
            found |= dict(zip(numbers, read_tensors(path)[0]["outputs"][rows], strict=True))
        return torch.stack([found[number] for number in range(len(keys))])

    def _note(self, path: Path, hashes: Tensor) -> None:
        for row, key in enumerate(hashes.numpy()):
            self._places[key.tobytes()] = path, row

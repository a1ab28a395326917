"""The data sets that have names."""

from dataclasses import dataclass
from pathlib import Path

BUNDLED = Path(__file__).parent / "bundled"
EXAMPLE_CAPTURE = BUNDLED / "example-capture"


@dataclass(frozen=True)
class OnHub:
    """A data set on the Hugging Face hub, with one Parquet file for each split."""

    repository: str
    folder: str


NAMED: dict[str, Path | OnHub] = {
    "fashion-mnist-sample": BUNDLED / "fashion-mnist-sample.npz",
    "fashion-mnist": OnHub("zalando-datasets/fashion_mnist", "fashion_mnist"),
    "cifar10": OnHub("uoft-cs/cifar10", "plain_text"),
}

"""A model's card: what each part is, how it was trained, and the hash of its weights."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from safetensors import safe_open

from semlink.phy.errors import InputError
from semlink.phy.settings import Count, Settings
from semlink.semantic.architecture import Backbone, CoderShape, Hub, TrainableBackbone
from semlink.semantic.rivals.shapes import RivalKind, RivalShape
from semlink.semantic.storage import read_versioned

BUNDLED = Path(__file__).parent / "bundled"
CARD = "card.json"

SENDER_WEIGHTS = ("centre", "scale", "sender", "log_gain")
"""The parts of a coder that shape what is sent."""

PartName = Literal["encoder", "coder", "classifier", RivalKind]


class Part(Settings):
    """One trained network."""

    file: str | None
    """Its weights, relative to the card; none for a hub model."""
    sha256: str
    labels_used: bool
    """Whether labels shaped it. For a coder this excludes the head, which always uses them."""
    data: str
    command: str
    training_s: float
    hardware: str
    recipe: dict[str, Any]
    history: list[dict[str, float]]
    """Loss and validation figures as training went."""


class EncoderPart(Part):
    architecture: Backbone
    teacher: Hub | None = None
    """Its own, or else that of its start."""
    start: "EncoderPart | None" = None
    """The encoder that it was trained on from, if any."""
    correlation: dict[str, list[list[float]]] = Field(default_factory=dict)
    """A corner of Eq. 10's matrix, `before` and `after` training."""


class CoderPart(Part):
    architecture: CoderShape
    latent: Count
    grid: tuple[Count, Count] | None = None
    """Rows and columns of the spatial latent, if the task is segmentation."""
    encoder_sha256: str


class ClassifierPart(Part):
    architecture: TrainableBackbone
    encoder_sha256: str | None = None
    """Of the encoder that it started from, if any; `teacher` is that encoder's."""
    teacher: Hub | None = None


class RivalPart(Part):
    architecture: RivalShape
    k: tuple[Count, Count]
    """The lowest and highest that it was trained at."""
    judge: str | None = None
    """The model whose classifier judges its pictures, if not its own: a bundled name, or a
    folder relative to the card."""
    guide_sha256: str | None = None
    """Of the classifier that it was trained through, if any."""


class Card(Settings):
    """The contents of `card.json`."""

    format: Literal[1] = 1
    image_shape: tuple[Count, Count, Count]
    classes: tuple[str, ...]
    encoder: EncoderPart | None = None
    coder: CoderPart | None = None
    classifier: ClassifierPart | None = None
    deepjscc: RivalPart | None = None
    semcc: RivalPart | None = None
    semre: RivalPart | None = None
    deepsc: RivalPart | None = None


@dataclass(frozen=True)
class Model:
    """A folder with a card."""

    name: str
    folder: Path
    card: Card

    def require(self, *names: PartName) -> None:
        """Check that these parts are there and undamaged."""
        for name in names:
            part: Part | None = getattr(self.card, name)
            if part is None:
                raise InputError(f"model {self.name} has no {name}; `semlink train` makes one")
            if part.file is None:
                continue
            path = self.folder / part.file
            if not path.is_file():
                raise InputError(f"{path} is missing")
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != part.sha256:
                    raise InputError(f"{path} is damaged: its hash is not the one in {CARD}")
        encoder, coder = self.card.encoder, self.card.coder
        if "coder" in names and encoder and coder and coder.encoder_sha256 != encoder.sha256:
            raise InputError(f"model {self.name}'s coder was trained for another encoder")

    def check_judges(self, other: Card) -> None:
        """Refuse to judge the pictures of a model for other images or classes."""
        card = self.card
        if (card.image_shape, len(card.classes)) != (other.image_shape, len(other.classes)):
            raise InputError(
                f"the judge {self.name} takes {len(card.classes)} classes of shape "
                f"{card.image_shape}, not {len(other.classes)} of shape {other.image_shape}"
            )

    def sender_sha256(self) -> str:
        """Stands for the encoder and the coder's sending half. Models that share it send alike."""
        self.require("coder")
        coder = self.card.coder
        assert coder is not None
        digest = hashlib.sha256(coder.encoder_sha256.encode())
        with safe_open(self.folder / str(coder.file), "np") as file:
            for name in sorted(file.keys()):
                if name.partition(".")[0] in SENDER_WEIGHTS:
                    digest.update(file.get_tensor(name).tobytes())
        return digest.hexdigest()


def bundled_models() -> list[str]:
    """The names of the models that come with the package."""
    return sorted(card.parent.name for card in BUNDLED.glob(f"*/{CARD}"))


def open_model(source: str | Path) -> Model:
    """Read the card of a bundled model, by name, or of a model's folder."""
    folder = BUNDLED / source if source in bundled_models() else Path(source)
    path = folder / CARD
    if not path.is_file():
        raise InputError(
            f"no model at {source}: a model is a folder with a {CARD}, or one of "
            f"{', '.join(bundled_models())}"
        )
    return Model(folder.resolve().name, folder, read_versioned(Card, path))

"""The tables of a training file. Nothing heavy is imported here."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from semlink.phy.devices import Device
from semlink.phy.settings import (
    ChannelUses,
    Count,
    Integer,
    Number,
    Positive,
    Probability,
    Seed,
    Settings,
    SimulatedSettings,
    SnrDb,
    TraceSettings,
    simulated_by_default,
)
from semlink.semantic.architecture import (
    Backbone,
    CoderShape,
    Compact,
    Hub,
    TrainableBackbone,
    Width,
)
from semlink.semantic.rivals.shapes import Plain, Residual, RivalShape, Transformer

NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Positive, Field(le=1)]
Neighbours = Annotated[Integer, Field(ge=0, le=1000)]
LinkSettings = Annotated[
    SimulatedSettings | TraceSettings,
    Field(discriminator="kind"),
    BeforeValidator(simulated_by_default),
]


class View(Settings):
    """One random view of an image. The defaults change nothing."""

    size: Share = 1.0
    """The view's side, as a share of the image's."""
    min_area: Share = 1.0
    """A crop keeps between this share of the image and all of it."""
    shift: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    """The largest shift, by whole pixels, as a share of the side."""
    flip: Probability = 0.0
    jitter: Probability = 0.0
    """The chance of changing brightness, contrast, saturation and hue, by up to these:"""
    brightness: Probability = 0.4
    contrast: Probability = 0.4
    saturation: Probability = 0.2
    hue: Annotated[Number, Field(ge=0, le=0.5)] = 0.1
    grey: Probability = 0.0
    blur: Probability = 0.0
    solarise: Probability = 0.0
    erase: Probability = 0.0
    """The side of a square that is blanked, as a share of the image's."""


TABLE_II = (
    View(min_area=0.08, flip=0.5, jitter=0.8, grey=0.2, blur=1.0),
    View(min_area=0.08, flip=0.5, jitter=0.8, grey=0.2, blur=0.1, solarise=0.2),
)
LIGHT = View(shift=0.1, flip=0.5)


class SmallViews(Settings):
    """Smaller views, which are quicker to train on, for the first part of a training."""

    until: Probability
    """The share of all steps."""
    size: Share = 0.75
    min_area: Share


class Schedule(Settings):
    """How a network is optimised."""

    epochs: Count = 30
    batch_size: Annotated[Integer, Field(ge=2, le=65536)] = 256
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: Share = 4e-3
    weight_decay: Annotated[NonNegative, Field(le=1)] = 0.1
    decay: Literal["cosine", "linear", "none"] = "linear"
    warmup: Annotated[Number, Field(ge=0, lt=1)] = 0.03
    """The share of all steps over which the learning rate rises from zero."""


class EncoderRecipe(Schedule):
    """`[encoder]`: Eq. 10, without labels."""

    model: str | None = None
    """Take this model's encoder as it is."""
    start: str | None = None
    """Train this model's encoder further, in place of a new `backbone`."""
    backbone: Backbone = Compact()
    teacher: Hub | None = None
    """Eq. 10's second encoder, frozen. It sees the whole, unaltered image."""
    neighbours: Neighbours = 0
    """Average each teacher target with the mean of its nearest neighbours."""
    mix: Probability = 0.0
    """The chance that a view is mixed with another image's, and its teacher target likewise."""
    projector: tuple[Width, ...] = (512, 1024, 2048)
    off_diagonal_weight: NonNegative = 5e-4
    first_view: View = TABLE_II[0]
    second_view: View = TABLE_II[1]
    small_views: SmallViews | None = None

    def views(self, done: float) -> tuple[View, View]:
        """The two views when this share of the training is done."""
        small = self.small_views
        changes = small.model_dump(exclude={"until"}) if small and done < small.until else {}
        first, second = (v.model_copy(update=changes) for v in (self.first_view, self.second_view))
        return first, second

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        frozen = "model" if self.model else "backbone" if isinstance(self.backbone, Hub) else None
        if frozen and (others := self.model_fields_set - {frozen}):
            raise ValueError(f"{min(others)} has no effect: this {frozen} is used untrained")
        if self.start and "backbone" in self.model_fields_set:
            raise ValueError("backbone has no effect: the encoder keeps that of its start")
        if self.teacher and "second_view" in self.model_fields_set:
            raise ValueError("second_view has no effect: a teacher sees the unaltered image")
        for key in ("neighbours", "mix"):
            if getattr(self, key) and not self.teacher:
                raise ValueError(f"{key} needs a teacher")
        if not self.projector and not self.teacher:
            raise ValueError("projector needs at least one layer")
        return self


class LinkedSchedule(Schedule):
    """For a network that is trained through links."""

    links: Annotated[tuple[LinkSettings, ...], Field(min_length=1)] = (SimulatedSettings(),)
    snr_db: tuple[SnrDb, SnrDb] = (-5.0, 20.0)
    k: tuple[ChannelUses, ChannelUses] | None = None
    """The range of rates; by default from 1 to 0.6·n."""
    view: View = LIGHT

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for key, ends in (("snr_db", self.snr_db), ("k", self.k)):
            if ends and ends[0] > ends[1]:
                raise ValueError(f"{key} must be [lowest, highest]")
        return self


class CoderRecipe(LinkedSchedule):
    """`[coder]`: the channel coder and the task head, on the frozen encoder's latents."""

    batch_size: Annotated[Integer, Field(ge=2, le=65536)] = 512
    learning_rate: Share = 2e-3
    labels: StrictBool = True
    """False trains the coder to rebuild the latent, so that only the head knows the task."""
    neighbours: Neighbours = 0
    """Without labels, rebuild the mean of this many nearest latents at small k, and more of the
    latent itself as k grows."""
    model: str | None = None
    """Start from this model's coder and head, in place of a new `shape`."""
    decisive: Probability = 0.0
    """Moves the task's loss from cross-entropy (0) towards the error rate (1), by half-way."""
    keep_sender: StrictBool = False
    """Train only the receiver and the head, so that the model still decodes `model`'s captures."""
    shape: CoderShape = CoderShape()
    copies: Annotated[Integer, Field(ge=0, le=64)] = 2
    """Altered copies of each image that are encoded, beside the image itself."""
    dropout: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """The share of each latent that is hidden from the coder in training."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model and "shape" in self.model_fields_set:
            raise ValueError("shape has no effect: the coder keeps that of its model")
        if self.neighbours and self.labels:
            raise ValueError("neighbours has no effect unless labels = false")
        if self.keep_sender and not self.model:
            raise ValueError("keep_sender needs a model to start from")
        return self


def validation_snr_db(lowest: float, highest: float) -> float:
    """5 dB, or the nearest that a coder trains at."""
    return min(max(5.0, lowest), highest)


class ClassifierRecipe(Schedule):
    """`[classifier]`: the judge of decoded pictures, trained on clean and damaged ones."""

    backbone: TrainableBackbone = Compact()
    from_encoder: StrictBool = False
    """Start from this model's encoder, in place of a new `backbone`."""
    view: View = LIGHT
    copies: Annotated[Integer, Field(ge=1, le=64)] = 2
    """BPG copies of each image, each at its own random quality."""
    clean: Probability = 0.3
    """The share of pictures that are shown uncompressed."""
    analogue: Probability = 0.25
    """The share that are shown as an analogue link leaves them. The rest are BPG copies."""

    @model_validator(mode="after")
    def _shares(self) -> Self:
        if self.clean + self.analogue > 1:
            raise ValueError("clean and analogue add up to more than 1")
        return self


class RivalRecipe(LinkedSchedule):
    """`[deepjscc]`: an autoencoder, trained through links to rebuild the picture."""

    learning_rate: Share = 1.2e-3
    weight_decay: Annotated[NonNegative, Field(le=1)] = 0.05
    shape: RivalShape = Plain()
    judge: str | None = None
    """For a model with no classifier: the model whose classifier judges its pictures."""
    snr_db: tuple[SnrDb, SnrDb] = (0.0, 20.0)


class DeepScRecipe(RivalRecipe):
    """`[deepsc]`: the same, with transformers."""

    shape: RivalShape = Transformer()


class ContrastiveRecipe(RivalRecipe):
    """`[semre]`: α·distortion + (1 - α)·InfoNCE, where α = k/n."""

    shape: RivalShape = Residual()
    temperature: Positive = 0.1
    least_alpha: Probability = 0.5
    """A floor under α."""


class SemCcRecipe(ContrastiveRecipe):
    """`[semcc]`: the same through the judge, and then with its cross-entropy for InfoNCE."""

    least_alpha: Probability = 0.3
    second_stage: Probability = 0.6
    """The share of the steps, at the end, that use the cross-entropy and so the labels."""


class Recipe(Settings):
    """The parts to train, and how."""

    seed: Seed = 0
    device: Device = "cpu"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    encoder: EncoderRecipe | None = None
    coder: CoderRecipe | None = None
    classifier: ClassifierRecipe | None = None
    deepjscc: RivalRecipe | None = None
    semcc: SemCcRecipe | None = None
    semre: ContrastiveRecipe | None = None
    deepsc: DeepScRecipe | None = None

"""Builds a model's networks from its card and weights."""

from typing import TypeVar

import torch
from torch import nn

from semlink.phy.errors import InputError
from semlink.semantic.architecture import Hub
from semlink.semantic.backbones import ConvBackbone, classifier
from semlink.semantic.card import CARD, Model, Part, RivalPart
from semlink.semantic.rivals.autoencoder import Autoencoder
from semlink.semantic.rivals.shapes import RivalKind
from semlink.semantic.scgir.coder import Coder
from semlink.semantic.segmentation.coder import SpatialCoder
from semlink.semantic.storage import read_tensors

Network = TypeVar("Network", bound=nn.Module)


def load_encoder(model: Model) -> nn.Module:
    """The semantic encoder: float images in [0, 1] to latents."""
    model.require("encoder")
    part = model.card.encoder
    assert part is not None
    if isinstance(part.architecture, Hub):
        from semlink.semantic.hub import HubBackbone

        backbone = HubBackbone(part.architecture)
        if backbone.sha256 != part.sha256:
            raise InputError(f"{part.architecture.name} has changed since {model.name} was trained")
        return backbone
    with torch.device("meta"):
        network = ConvBackbone(part.architecture, model.card.image_shape[0])
    return _filled(network, model, part)


def load_coder(model: Model) -> Coder:
    """The channel coder with its task head."""
    model.require("coder")
    part = model.card.coder
    assert part is not None
    if part.grid:
        raise InputError(f"model {model.name} segments, and does not classify")
    with torch.device("meta"):
        network = Coder(part.architecture, part.latent, len(model.card.classes))
    return _filled(network, model, part)


def load_spatial_coder(model: Model) -> SpatialCoder:
    """The same, of a model that segments."""
    model.require("coder")
    part = model.card.coder
    assert part is not None
    if part.grid is None:
        raise InputError(f"model {model.name} classifies, and does not segment")
    with torch.device("meta"):
        network = SpatialCoder(part.architecture, part.latent, len(model.card.classes), part.grid)
    return _filled(network, model, part)


def load_classifier(model: Model) -> nn.Sequential:
    """The judge of decoded pictures: float images in [0, 1] to logits."""
    model.require("classifier")
    card, part = model.card, model.card.classifier
    assert part is not None
    with torch.device("meta"):
        network = classifier(part.architecture, card.image_shape[0], len(card.classes))
    return _filled(network, model, part)


def load_rival(model: Model, kind: RivalKind) -> Autoencoder:
    """A learned rival's encoder and decoder."""
    model.require(kind)
    part: RivalPart = getattr(model.card, kind)
    with torch.device("meta"):
        network = Autoencoder(part.architecture, model.card.image_shape, part.k[1])
    return _filled(network, model, part)


def _filled(network: Network, model: Model, part: Part) -> Network:
    """Fill a network built on the meta device, where it drew nothing from torch's generator."""
    if part.file is None:
        raise InputError(f"{model.folder / CARD} is damaged: a part names no file")
    weights, _ = read_tensors(model.folder / part.file)
    try:
        network.to_empty(device="cpu").load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"{model.folder / part.file} does not match its {CARD}") from None
    return network.eval().requires_grad_(False)

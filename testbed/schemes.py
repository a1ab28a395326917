"""Builds the schemes that an experiment names."""

import torch

from semlink.semantic.rivals.label import Label
from semlink.semantic.rivals.scheme import Rival
from semlink.semantic.scgir.scheme import ScGir
from semlink.semantic.scheme import Scheme
from semlink.semantic.segmentation.scheme import Segmenter
from semlink.semantic.settings import (
    CapacitySettings,
    LabelSettings,
    OwnSettings,
    RivalSettings,
    ScGirSettings,
)
from semlink.testbed.plan import Entry


def build_schemes(entry: Entry, device: str) -> list[Scheme]:
    """One for each of the entry's variants."""
    settings = entry.settings
    if isinstance(settings, OwnSettings):
        assert entry.own
        return [entry.own.build(settings, entry.model, device)]
    assert entry.model
    if isinstance(settings, ScGirSettings):
        kind = Segmenter if entry.model.card.coder and entry.model.card.coder.grid else ScGir
        return [kind(entry.model, getattr(torch, settings.precision), device)]
    if isinstance(settings, RivalSettings):
        return [Rival(entry.model, settings.kind, getattr(torch, settings.precision), device)]
    if isinstance(settings, LabelSettings):
        return [Label(entry.model, device)]
    from semlink.semantic.bpg.scheme import Bpg, PictureCoder
    from semlink.semantic.rivals.capacity import BpgAtCapacity

    if isinstance(settings, CapacitySettings):
        return [BpgAtCapacity(PictureCoder(entry.model, device=device))]
    coder = PictureCoder(entry.model, settings.send_header, device)
    return [Bpg(coder, pair, settings.decoder, settings.iterations) for pair in settings.candidates]

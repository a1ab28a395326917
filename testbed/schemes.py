"""Builds the schemes that an experiment names."""

import torch

from semlink.semantic.scgir.scheme import ScGir
from semlink.semantic.scheme import Scheme
from semlink.semantic.settings import BpgSettings
from semlink.testbed.plan import Entry


def build_schemes(entry: Entry, device: str) -> list[Scheme]:
    """One for each of the entry's variants."""
    settings = entry.settings
    if not isinstance(settings, BpgSettings):
        return [ScGir(entry.model, getattr(torch, settings.precision), device)]
    from semlink.semantic.bpg.scheme import Bpg, PictureCoder

    coder = PictureCoder(entry.model, settings.send_header, device)
    return [Bpg(coder, pair, settings.decoder, settings.iterations) for pair in settings.candidates]

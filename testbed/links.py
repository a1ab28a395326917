"""Opens a link of any kind."""

from typing import Any, Literal

from semlink.captures.trace import TraceLink
from semlink.phy.errors import InputError
from semlink.phy.fading import FadingLink
from semlink.phy.radio.loop import Loop, radio_link
from semlink.phy.radio.settings import RadioSettings
from semlink.phy.settings import FadingSettings, Seed, Settings, SimulatedSettings, TraceSettings
from semlink.phy.simulated import SimulatedLink
from semlink.testbed.experiment import LinkSettings
from semlink.testbed.settings_file import load

Part = Literal["test", "train"]


class _Request(Settings):
    seed: Seed
    part: Part
    link: LinkSettings


def open_link(*, seed: int = 0, part: Part = "train", **keys: Any) -> FadingLink:
    """The link that these `[link]` keys describe. A radio's is released by `close`, or by `with`.

    `part` is the half of a trace's frames to use. Runs use "test", so by default what is trained
    through this link has not met their frames.
    """
    request = load(_Request, {"seed": seed, "part": part, "link": keys})
    if getattr(request.link, "record", False):
        raise InputError("link.record needs a run, whose folder holds the capture")
    return link_for(request.link, request.seed, request.part)


def link_for(
    settings: FadingSettings,
    seed: int,
    part: Part = "test",
    *,
    tag: int = 0,
    loop: type[Loop] = Loop,
) -> FadingLink:
    """Its draws follow from the seed and an image's number. `tag` and `loop` serve radios."""
    if isinstance(settings, TraceSettings):
        return TraceLink(settings, seed, part)
    if isinstance(settings, SimulatedSettings):
        return SimulatedLink(settings, seed)
    assert isinstance(settings, RadioSettings)
    return radio_link(settings, seed, tag, loop)

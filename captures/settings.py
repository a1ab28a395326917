"""A trace's settings, completed from its capture. Nothing heavy is imported here."""

from pydantic import ValidationError

from semlink.captures.capture import Capture
from semlink.phy.errors import InputError
from semlink.phy.settings import FadingSettings, TraceSettings


def complete_trace(settings: TraceSettings, highest_snr_db: float) -> TraceSettings:
    """Open the capture, check that it reaches this SNR, and fill in what it decides."""
    with Capture.open(settings.capture) as capture:
        capture.source_level(round(100 * highest_snr_db))
        return with_recorded(settings, capture)


def with_recorded(settings: TraceSettings, capture: Capture) -> TraceSettings:
    """Unless they name a `channel`, the settings take the digital fading of the capture's link."""
    if settings.sha256 not in (None, capture.sha256):
        raise InputError(f"{capture.path} is not the capture that the link's sha256 stands for")
    given = settings.model_dump(include=settings.model_fields_set)
    given |= {"capture": str(capture.path), "sha256": capture.sha256}
    recorded = capture.settings.model_dump(include=set(FadingSettings.model_fields) - {"kind"})
    if not capture.settings.is_ofdm:
        del recorded["frequency_hz"]
    if "csi" in given:
        del recorded["pilots"]
    try:
        return TraceSettings.model_validate(given if "channel" in given else recorded | given)
    except ValidationError as error:
        raise InputError(f"link: {error.errors()[0]['msg']}") from None

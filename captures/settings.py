"""A trace's settings, completed from its capture. Nothing heavy is imported here."""

from pydantic import ValidationError

from semlink.captures.capture import Capture
from semlink.phy.errors import InputError
from semlink.phy.settings import FadingSettings, TraceSettings


def with_recorded_fading(settings: TraceSettings, capture: Capture) -> TraceSettings:
    """Unless they name a `channel`, the settings take the digital fading of the capture's link."""
    given = settings.model_dump(include=settings.model_fields_set)
    if "channel" in given:
        return settings
    recorded = capture.settings.model_dump(include=set(FadingSettings.model_fields) - {"kind"})
    if not capture.settings.is_ofdm:
        del recorded["frequency_hz"]
    if "csi" in given:
        del recorded["pilots"]
    try:
        return TraceSettings.model_validate(recorded | given)
    except ValidationError as error:
        raise InputError(f"link: {error.errors()[0]['msg']}") from None

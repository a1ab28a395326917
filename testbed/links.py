"""Opens the links that need no radio."""

from semlink.captures.trace import TraceLink
from semlink.phy.settings import SimulatedSettings, TraceSettings
from semlink.phy.simulated import SimulatedLink
from semlink.testbed.experiment import Experiment


def open_link(experiment: Experiment) -> SimulatedLink | TraceLink:
    """Its draws follow from the seed and an image's number, so any process may open it."""
    settings = experiment.link
    if isinstance(settings, TraceSettings):
        return TraceLink(settings, experiment.seed)
    assert isinstance(settings, SimulatedSettings)
    return SimulatedLink(settings, experiment.seed)

from .capture import Capture as Capture
from .iq import Recording as Recording
from .iq import open_recording as open_recording
from .surveying import Survey as Survey
from .surveying import survey as survey
from .trace import TraceLink as TraceLink

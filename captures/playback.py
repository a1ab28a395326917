"""Feeds a capture's frames to the receiver again."""

from semlink.captures.capture import Capture, key
from semlink.captures.extension import Note
from semlink.phy.modem.layout import Header, Samples
from semlink.phy.radio.frame import NOT_RECORDED, Frame, find, receiver
from semlink.phy.radio.settings import RadioSettings


class Playback:
    """A `Carrier` that looks frames up. It makes no use of the symbols that it may be given.

    An SNR that was not recorded comes from the next one above, with noise added.
    """

    def __init__(self, capture: Capture, settings: RadioSettings | None = None) -> None:
        self.capture, self._receiver = capture, receiver(settings or capture.settings)

    def __call__(self, header: Header, symbols: Samples | None = None) -> Frame:
        source = header._replace(snr_cdb=self.capture.source_level(header.snr_cdb))
        note = self.capture.notes.get(key(source))
        frame = self.frame(note, header.snr_cdb) if note and note.images == header.images else None
        return frame or Frame(header, self.capture.about.emulated, fault=NOT_RECORDED)

    def frame(self, note: Note, snr_cdb: int) -> Frame | None:
        """None if its samples are cut or altered."""
        if (samples := self.capture.samples(note)) is None:
            return None
        heard, fault = find(self._receiver, samples, note.header)
        return Frame(
            header=note.header._replace(snr_cdb=snr_cdb),
            emulated=note.emulated,
            heard=heard,
            fault=fault and (note.fault or fault),
            samples=samples,
            tx_gain_db=note.tx_gain_db,
            rx_gain_db=note.rx_gain_db,
            add_noise=note.add_noise or snr_cdb != note.snr_cdb,
        )

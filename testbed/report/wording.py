"""What the page, the figures and the terminal all say about runs."""

import math
from collections.abc import Sequence
from pathlib import Path

from semlink.testbed.results import Row, Run, SchemeRecord

_CHANNELS = {
    "awgn": "AWGN",
    "rayleigh": "Rayleigh fading, one gain per image",
    "rayleigh-fast": "Rayleigh fading, one gain per symbol",
    "rician": "Rician fading, one gain per image",
}
_UNTAUGHT = "none", None
_CSI = {"perfect": "perfect CSI", "pilot": "CSI from pilots, counted in k", "none": "no CSI"}


def folder_names(folders: Sequence[Path]) -> list[str]:
    """Each folder's name, numbered if two are alike."""
    names = [folder.resolve().name for folder in folders]
    return [f"{name} #{n + 1}" if names.count(name) > 1 else name for n, name in enumerate(names)]


def conditions(run: Run) -> str:
    row = run.rows[0]
    channel = _CHANNELS.get(row.channel, f"3GPP {row.channel.upper()} through OFDM")
    link, csi = f"{row.link} link", _CSI.get(row.csi, row.csi)
    if row.radio:
        radios = "emulated radios" if row.radio == "emulated" else "real radios"
        source = "replayed from" if run.record.command == "replay" else "on"
        link = f"a trace of {radios}" if row.link == "trace" else f"{link}, {source} {radios}"
        channel, csi = f"digital {channel}", f"{csi} for that fading"
    conditions = "no digital fading" if row.radio and row.channel == "awgn" else f"{channel}, {csi}"
    images = max(row.images for row in run.rows)
    return (
        f"{images:,} images of {run.record.data} (n = {math.prod(run.record.image_shape)}); "
        f"{link}: {conditions}"
    )


def legend(row: Row) -> str:
    """A scheme in a figure, which may be shown without the page."""
    words = (
        row.scheme,
        row.coder and f"{row.coder} coder",
        row.teacher not in _UNTAUGHT and "teacher",
    )
    return ", ".join(word for word in words if word)


def channel_words(rows: Sequence[Row]) -> str:
    """Under a figure: each channel, with the kinds of link that had it."""
    links: dict[str, dict[str, None]] = {}
    for row in rows:
        link = f"{row.radio} radios" if row.radio else "simulated"
        links.setdefault(f"{row.channel}, CSI: {row.csi}", {})[link] = None
    return "; ".join(f"{channel} ({', '.join(kinds)})" for channel, kinds in links.items())


def provenance(scheme: SchemeRecord) -> str:
    """What a reader must know to compare this scheme with another."""
    outside = "no teacher" if scheme.teacher in _UNTAUGHT else f"outside data from {scheme.teacher}"
    labels = "with the task's labels" if scheme.coder == "labelled" else "without labels"
    classifier = f"classifier of {scheme.judge or scheme.model}, {outside}"
    if scheme.kind == "own":
        judged = f"; judged by the {classifier}" if scheme.judge else ""
        made = "TensorFlow" if scheme.framework == "tensorflow" else "PyTorch"
        return f"a user's {made} scheme, {scheme.model}, of unknown training{judged}"
    if scheme.judge:
        reading = "" if scheme.kind == "deepjscc" else ", our reading of the method"
        return f"model {scheme.model}{reading}: trained {labels}; judged by the {classifier}"
    if scheme.kind == "label":
        return f"a bound: the sender runs the {classifier}, and sends only the class"
    if scheme.kind == "bpg-capacity":
        return (
            "a calculated bound: each image arrives intact at the capacity of its own channel, "
            f"which the sender knows; {classifier}"
        )
    if scheme.coder:
        return (
            f"model {scheme.model}: encoder trained without labels, {outside}; "
            f"channel coder trained {labels}"
        )
    header = "file header sent" if scheme.header == "sent" else "fixed file header not sent"
    text = f"{classifier}; {header}; {scheme.decoder} LDPC decoder"
    if len(scheme.pairs) > 1:
        text += f"; at each point the best on these images of {', '.join(scheme.pairs)}"
    return text


def number(value: float | None, form: str, scale: float = 1) -> str:
    return "" if value is None else format(scale * value, form)


def radio_cells(row: Row) -> dict[str, str]:
    """What a row's frames measured."""
    return {
        "Scheme": row.scheme,
        "k": str(row.k),
        "SNR dB": f"{row.snr_db:g}",
        "Measured SNR dB": number(row.measured_snr_db, ".2f"),
        "Noise added %": number(row.added_noise, ".0f", 100),
        "EVM %": number(row.evm, ".1f", 100),
        "Offset kHz": number(row.offset_hz, "+.2f", 1e-3),
        "Clipped samples": number(row.clipped, ".0f"),
        "Frames lost": f"{row.frames_lost} of {row.frames}",
    }


def cells(row: Row) -> dict[str, str]:
    """A row as the tables show it."""
    losses = {
        "too large for k": row.lost_too_large,
        "in the channel": row.lost_in_channel,
        "in lost frames": row.lost_in_radio,
    }
    ends = "-".join(number(end, ".1f", 100) for end in (row.miou_low, row.miou_high))
    segmented = {"Mean IoU %": number(row.miou, ".1f", 100), "Its interval": ends}
    return {
        "Scheme": row.scheme,
        "k": str(row.k),
        "SNR dB": f"{row.snr_db:g}",
        "Measured dB": number(row.measured_snr_db, ".1f") if row.radio else "",
        **({} if row.miou is None else segmented),
        "Accuracy %": f"{100 * row.accuracy:.1f}",
        "95% interval": f"{100 * row.accuracy_low:.1f}-{100 * row.accuracy_high:.1f}",
        "Delivered": f"{row.delivered}/{row.images}",
        "PSNR dB": number(row.psnr_db, ".1f"),
        "Pair": row.pair if row.pair and row.lost_too_large < row.images else "",
        "Lost": ", ".join(f"{count} {why}" for why, count in losses.items() if count),
    }

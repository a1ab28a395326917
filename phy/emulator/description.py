"""The emulated Pluto's devices, channels and attributes, as it starts up."""

from xml.etree.ElementTree import Element, SubElement, tostring

from semlink.phy.radio.sdr import PHY, RX, RX_CORE, RX_LO, TX, TX_CORE, TX_LO

Key = tuple[str, str, str]
"""A device, a channel as `Sdr.read` takes it, and an attribute."""

# Not in a real Pluto's order, since firmwares differ and clients must go by name.
IDS = {"iio:device1": PHY, "iio:device2": TX_CORE, "iio:device3": RX_CORE}

_RATE = {"sampling_frequency": "30720000"}
_TONE = {"raw": "1", "scale": "0.000000", "frequency": "9279985", "phase": "0"}
_LO = {"frequency_available": "[325000000 1 3800000000]", "powerdown": "0"}
_PATH = "BBPLL:983040000 DAC:122880000 T2:122880000 T1:61440000 TF:30720000 TXSAMP:30720000"
_START = {
    PHY: {
        "": {
            "calib_mode": "auto",
            "ensm_mode": "fdd",
            "filter_fir_config": "FIR Rx: 0,0 Tx: 0,0",
            "tx_path_rates": _PATH,
            "xo_correction": "40000000",
        },
        "debug": {"loopback": "0", "bist_prbs": "0", "bist_tone": "0"},
        RX: {
            "hardwaregain": "71.000000 dB",
            "gain_control_mode": "slow_attack",
            "rf_bandwidth": "18000000",
            "rf_bandwidth_available": "[200000 1 56000000]",
            "rf_dc_offset_tracking_en": "1",
            "bb_dc_offset_tracking_en": "1",
            "quadrature_tracking_en": "1",
            **_RATE,
        },
        TX: {"hardwaregain": "-10.000000 dB", "rf_bandwidth": "18000000", **_RATE},
        RX_LO: {"frequency": "2400000000", **_LO},
        TX_LO: {"frequency": "2450000000", **_LO},
        "in out": {"voltage_filter_fir_en": "0"},
    },
    TX_CORE: {
        "debug": {"direct_reg_access": "0x0"},
        TX: _RATE,
        "out voltage1": _RATE,
        **{f"out altvoltage{tone}": _TONE for tone in range(4)},
    },
    RX_CORE: {"debug": {"direct_reg_access": "0x0"}, RX: _RATE, "in voltage1": _RATE},
}
_FORMATS = {TX_CORE: "le:S16/16>>0", RX_CORE: "le:S12/16>>0"}
_ELEMENTS = {
    "context": ("(device | context-attribute)*", "name description"),
    "context-attribute": ("EMPTY", "name value"),
    "device": ("(channel | attribute | debug-attribute)*", "id name"),
    "channel": ("(scan-element?, attribute*)", "id type"),
    "scan-element": ("EMPTY", "index format"),
    "attribute": ("EMPTY", "name"),
    "debug-attribute": ("EMPTY", "name"),
}


def start_values() -> dict[Key, str]:
    return {
        (device, channel, name): value
        for device, channels in _START.items()
        for channel, attributes in channels.items()
        for name, value in attributes.items()
    }


def xml(serial: str) -> bytes:
    """What iiod's PRINT gives."""
    root = Element("context", name="network", description="semlink's emulated Pluto")
    facts = {"hw_model": "emulated PlutoSDR", "hw_serial": serial, "fw_version": "semlink"}
    for name, value in facts.items():
        SubElement(root, "context-attribute", name=name, value=value)
    for number, device in IDS.items():
        node = SubElement(root, "device", id=number, name=device)
        for channel, attributes in _START[device].items():
            owner = node
            if " " in channel:
                direction, label = channel.split()
                owner = SubElement(node, "channel", id=label, type=f"{direction}put")
                if device in _FORMATS and label.startswith("voltage"):
                    SubElement(owner, "scan-element", index=label[-1], format=_FORMATS[device])
            for name in attributes:
                SubElement(
                    owner, "debug-attribute" if channel == "debug" else "attribute", name=name
                )
    rules = "".join(
        f"<!ELEMENT {name} {content}>"
        + "".join(f"<!ATTLIST {name} {key} CDATA #IMPLIED>" for key in keys.split())
        for name, (content, keys) in _ELEMENTS.items()
    )
    head = f'<?xml version="1.0" encoding="utf-8"?><!DOCTYPE context [{rules}]>'
    return head.encode() + tostring(root)

"""`semlink radio`."""

import re
import threading
from contextlib import suppress
from typing import Annotated, Any, get_args

import typer

from semlink.phy.errors import InputError
from semlink.testbed.cli.common import Overrides

app = typer.Typer(help="Test a Pluto, or emulate one.", no_args_is_help=True)


@app.command()
def check(
    uri: Annotated[str, typer.Argument(help="ip:HOST or usb:BUS.ADDRESS.INTERFACE")],
    frequency: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="Also send a frame from TX to RX, at this frequency."),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Test a Pluto. Nothing is transmitted without --frequency. --set takes [link]'s keys."""
    from semlink.phy.radio.settings import QUIET_HZ, PlutoSettings
    from semlink.testbed.settings_file import parse

    if any(override.strip().startswith("frequency_hz") for override in overrides or ()):
        raise InputError("give the frequency with --frequency")
    table = {"uri": uri, "frequency_hz": QUIET_HZ if frequency is None else frequency}
    settings = parse(PlutoSettings, table, "radio check", overrides or ())

    from semlink.phy.radio.check import check_radio

    failed = False
    for name, outcome, detail in check_radio(settings, transmit=frequency is not None):
        print(f"{outcome:8}{name}: {detail}", flush=True)
        failed |= outcome == "failed"
    raise typer.Exit(failed)


@app.command()
def emulate(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 0,
    pair: Annotated[
        bool, typer.Option("--pair", help="Two Plutos that hear each other; PORT and the next.")
    ] = False,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault",
            metavar="KIND@READ",
            help="timeout, hang, disconnect, short-read or overflow, at that read of samples.",
        ),
    ] = None,
    overrides: Overrides = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Serve an emulated Pluto on 127.0.0.1 until Ctrl-C. --set takes [link.impairments]' keys."""
    from semlink.phy.emulator.board import Injected
    from semlink.phy.emulator.server import Emulator
    from semlink.phy.radio.settings import Impairments
    from semlink.testbed.settings_file import parse

    impairments = parse(Impairments, {}, "radio emulate", overrides or ())
    injected: dict[int, Any] = {}
    for fault in faults or ():
        kind, _, read = fault.partition("@")
        if kind not in get_args(Injected) or not re.fullmatch(r"[1-9]\d{0,9}", read):
            kinds = ", ".join(get_args(Injected))
            raise InputError(f"--fault {fault}: expected KIND@READ, such as timeout@40; {kinds}")
        injected[int(read)] = kind
    with Emulator(port, pair, impairments, seed) as emulator, suppress(KeyboardInterrupt):
        for board, uri in zip(emulator.boards, emulator.uris, strict=True):
            board.faults = dict(injected)
            print(f"Emulated Pluto at {uri}", flush=True)
        threading.Event().wait()

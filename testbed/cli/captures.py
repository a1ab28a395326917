"""The commands that read recordings."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from semlink.testbed.cli.common import Out, Overrides, Overwrite, show

app = typer.Typer()


@app.command()
def replay(
    capture: Annotated[
        Path | None,
        typer.Argument(help="A capture or its folder; by default the bundled, emulated one."),
    ] = None,
    out: Out = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Decode a recorded run again, with no data set or radio."""
    from semlink.testbed import replaying
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        finished = replaying.replay(
            capture, out, overrides or (), overwrite=overwrite, progress=progress
        )
    show(finished)


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="SigMF, an archive of it, or raw samples.")],
    datatype: Annotated[
        str | None, typer.Option("--format", help="Of raw samples, such as ci16_le or cf32_le.")
    ] = None,
    rate: Annotated[float | None, typer.Option(metavar="HZ", help="The sample rate.")] = None,
    preamble: Annotated[
        Literal["semlink", "wifi", "none"] | None, typer.Option(help="What marks a burst.")
    ] = None,
    channel: Annotated[int, typer.Option(help="Which of several, from 0.")] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and draw only if --out is given.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the figure; by default a new one.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Summarise any IQ recording, and draw its spectrogram, spectrum, bursts and constellation."""
    from semlink.captures.surveying import survey
    from semlink.testbed.report.names import clear_report, numbered

    found = survey(file, datatype, rate, preamble, channel)
    if out or not as_json:
        from semlink.testbed.report.inspection import facts, write_inspection

        folders = numbered(Path("runs"), f"inspect-{file.stem}")
        folder = out or next(path for path in folders if not path.exists())
        clear_report(folder, overwrite)
        page = write_inspection(found, folder)
    if as_json:
        print(json.dumps(found.summary, indent=1))
        return
    for name, value in facts(found.summary).items():
        print(f"{name:15}{value if value.isprintable() else ascii(value)}")
    print(f"Report: {page}")

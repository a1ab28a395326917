"""What `semlink run` shows when it has run each domain."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from semlink.testbed.domains import DomainRuns


def show_domains(finished: "DomainRuns") -> None:
    from semlink.testbed.report.wording import conditions

    lines = finished.lines()
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for domain, run in finished.runs.items():
        print(f"{domain}: {conditions(run)}")
        for note in run.record.notes:
            print(f"Note: {note}")
    print("\nAccuracy %, by the domain that was left out of training")
    for line in lines:
        print("  ".join(map(str.rjust, line, widths)))
    print(f"Results: {finished.folder / 'domains.csv'}\nReport:  {finished.folder / 'report.html'}")

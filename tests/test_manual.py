"""The manual's examples, run in the order in which a reader meets them."""

import re
import shlex
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

from semlink.testbed import copy_examples, experiment
from semlink.testbed.catalogue import BUNDLED
from semlink.testbed.cli import app
from semlink.testbed.settings_file import load
from semlink.testbed.training import Training

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DEMO = tomllib.loads((BUNDLED / "demo.toml").read_text())
SMALL = "data.limit=12", "sweep.snr_db=[0, 20]", "sweep.k=98"

# These need a download, a training, another host or the reader's own files, and are only parsed.
NOT_RUN = re.compile(
    r"\b(train|adapt|tx|rx|emulate)\b|models/|--policy|examples/(cifar|table|sched)|\.dat|\.sigmf"
)


def blocks(page):
    found = re.findall(r"^( *)```(\w+)\n(.*?)^\1```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(text)) for _, language, text in found]


def check_parses(words):
    command = get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("semlink", list(words))


@pytest.fixture
def reader(tmp_path, monkeypatch, no_report):
    """A folder like the reader's, where the bundled experiment is a small one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("semlink.testbed.data._download", lambda name, *_: pytest.fail(name))
    Image.radial_gradient("L").resize((32, 32)).convert("RGB").save("photo.png")
    copy_examples("examples")
    names = "mine", "own_torch", "own_keras"
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("reader")
def test_the_examples_run(page, semlink, request):
    names = {"__name__": "reader"}
    for language, text in blocks(page):
        if named := re.match(r"# (\w+\.(py|toml))\n", text):
            Path(named[1]).write_text(text)
        if language == "python":
            exec(text, names)
        elif language == "toml":
            tables = tomllib.loads(text)
            load(*(Training, tables) if "out" in tables else (experiment.Experiment, DEMO | tables))
        for line in re.findall(r"^semlink .*", text, re.MULTILINE) if language == "sh" else ():
            if "127.0.0.1:30431" in line:
                line = line.replace(
                    "ip:127.0.0.1:30431", request.getfixturevalue("emulator").uris[0]
                )
            words = [word for word in shlex.split(line, comments=True)[1:] if word != "&"]
            check_parses(words)
            if not NOT_RUN.search(" ".join(words)):
                small = [f"--set={change}" for change in SMALL if words[0] == "run"]
                small = small[:-1] if "own.toml" in line else small  # its k is fixed
                status, _, errors = semlink(words[0], *small, *words[1:])
                assert status == 0, f"{line}\n{errors}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_examples_are_copied_and_no_edited_one_is_replaced(semlink):
    assert semlink("examples", "mine")[0] == semlink("examples", "mine")[0] == 0
    copied = {path.name for path in Path("mine").iterdir()}
    assert copied == {path.name for path in ROOT.glob("examples/[a-z]*")} | {"demo.toml"}
    Path("mine/own.toml").write_text("edited")
    assert semlink("examples", "mine")[0] == 2
    assert Path("mine/own.toml").read_text() == "edited"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\((docs/\w+\.md)", PAGES[0].read_text()))
    assert listed == {f"docs/{page.name}" for page in PAGES[1:]}

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semlink.phy import InputError
from semlink.semantic import open_model
from semlink.testbed import load_experiment
from semlink.testbed.catalogue import BUNDLED, NAMED

DEMO = (BUNDLED / "demo.toml").read_text()


def refusal(semlink, *arguments):
    status, output, errors = semlink("run", *arguments)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert not Path("runs").exists()
    return errors


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("link.chanel=awgn", "unknown key link.chanel (did you mean channel?)"),
        ("scheme.1.rate=1", "unknown key scheme.1.rate"),
        ("sweeps.k=1", "unknown key sweeps"),
        ("link.channel=rayliegh", "link.channel = 'rayliegh': should be 'awgn'"),
        ("link.k_factor_db=3", "k_factor_db has no effect"),
        ("link={ channel = 'rayleigh-fast', csi = 'pilot' }", "pilots say nothing"),
        ("link={ csi = 'pilot', pilots = 8 }", "k = 8 leaves no symbol"),
        ("sweep.k=[8, 0]", "sweep.k.1 = 0"),
        ("sweep.k=[1000000000]", "sweep.k.0 = 1000000000"),
        ("sweep.k=[true]", "sweep.k.0 = True"),
        ("sweep.k=[]", "sweep.k = []"),
        ("sweep.snr_db=[nan]", "sweep.snr_db.0 = nan"),
        ("sweep.snr_db=500", "sweep.snr_db = 500"),
        ("sweep.ratio=['1/0']", "sweep.ratio.0 = '1/0'"),
        ("sweep.ratio=['1/1000']", "gives k = 0"),
        ("sweep={ k = 8 }", "sweep.snr_db is missing"),
        ("seed=-1", "seed = -1"),
        ("data.limit=0", "data.limit = 0"),
        ("data.source=nowhere", "nowhere"),
        ("scheme.0.model=nowhere", "nowhere"),
        ("scheme.0.kind=jpeg", "scheme.0.kind = 'jpeg'"),
        ("scheme.1.pairs=['8psk 1/2']", "modulation must be one of"),
        ("scheme.1.pairs=['4qam 3/2']", "code rate must be from"),
        ("scheme.1.modulation=4qam", "both modulation and code_rate"),
        ("scheme.7.model=x", "scheme.7 is not a table"),
        ("scheme.model=x", "numbered from 0"),
        ("seed", "expected KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(semlink, setting, message):
    assert message in refusal(semlink, "--set", setting)


@pytest.mark.parametrize(
    "name", ["card.json", "encoder.safetensors", "coder.safetensors", "classifier.safetensors"]
)
@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_a_damaged_model_is_named(semlink, name, damage):
    path = shutil.copytree(open_model("fashion-mnist").folder, Path("model")) / name
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x80
    path.write_bytes(content[:100] if damage == "cut" else content)
    if damage == "missing":
        path.unlink()
    assert name in refusal(
        semlink, "--set", "scheme.0.model=model", "--set", "scheme.1.model=model"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "from a later semlink"),
        ({"image_shape": [3, 32, 32]}, "takes images of shape (3, 32, 32)"),
        ({"classes": list("abcdefghij")}, "label 0 is 'T-shirt/top'"),
        ({"coder": None}, "has no coder"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(semlink, change, message):
    card = shutil.copytree(open_model("fashion-mnist").folder, Path("model")) / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    assert message in refusal(semlink, "--set", "scheme.0.model=model")


def test_damaged_data_is_named(semlink):
    content = bytearray(NAMED["fashion-mnist-sample"].read_bytes())
    content[5000] ^= 1
    Path("mine.npz").write_bytes(content)
    assert "mine.npz is damaged" in refusal(semlink, "--set", "data.source=mine.npz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"seed = = 1", "line 1"),
        (DEMO.encode("utf-16"), "UTF-8"),
        (b"", "sweep is missing"),
    ],
)
def test_an_unreadable_file_is_named(semlink, content, message):
    if content is not None:
        Path("mine.toml").write_bytes(content)
    errors = refusal(semlink, "mine.toml")
    assert ("mine.toml" in errors, message in errors) == (True, True)


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    (tmp_path / "demo.toml").write_text(DEMO, encoding="utf-8-sig", newline="\r\n")
    assert load_experiment(tmp_path / "demo.toml") == load_experiment()


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/x.toml").write_text(DEMO.replace("fashion-mnist-sample", "images"))
    monkeypatch.chdir(tmp_path)
    experiment = load_experiment("sub/x.toml", ["scheme.0.model=mine"])
    assert experiment.data.source == str(tmp_path / "sub/images")
    assert [scheme.model for scheme in experiment.scheme] == [
        str(tmp_path / "mine"),
        "fashion-mnist",
    ]


def test_ratios_round_down_to_whole_symbols():
    sweep = load_experiment(None, ["sweep.ratio=['1/12', '1/6', 0.1, 0.6]"]).sweep
    assert sweep.rates(3072) == (256, 307, 512, 1843)


@settings(max_examples=200)
@given(st.integers(0, len(DEMO)), st.integers(0, 6), st.text("[]{}=.,'\"\n-019ek~\\", max_size=4))
def test_an_edited_file_loads_or_is_refused_in_one_line(tmp_path_factory, place, cut, text):
    path = tmp_path_factory.getbasetemp() / "edited.toml"
    path.write_text(DEMO[:place] + text + DEMO[place + cut :])
    try:
        outcome = load_experiment(path).name
    except InputError as error:
        outcome = str(error)
    assert ("edited" in outcome, "\n" in outcome) == (True, False)


def test_mistakes_are_found_without_importing_torch(tmp_path):
    program = (
        "import sys, atexit; from semlink.testbed.cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    command = [sys.executable, "-c", program, "run", "--set", "data.source=nowhere"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "False\n")

"""Experiment files as people really save them."""

import pytest

from semlink.phy import InputError
from semlink.testbed import load_experiment
from semlink.testbed.catalogue import BUNDLED

DEMO = (BUNDLED / "demo.toml").read_text()
SOURCE = '"fashion-mnist-sample"'


def loaded(folder, old, new):
    assert old in DEMO
    (folder / "x.toml").write_text(DEMO.replace(old, new), encoding="utf-8")
    return load_experiment(folder / "x.toml")


@pytest.mark.parametrize("path", [r"'my data\new'", r'"my data\\new"', r"'.\my data\new\'"])
def test_a_path_may_have_either_slash(tmp_path, path):
    assert loaded(tmp_path, SOURCE, path).data.source == str(tmp_path / "my data/new")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SOURCE, r'"C:\Users\me"', "line 5.*write paths with /"),
        (SOURCE, r'"data\test"', "write paths with /"),  # valid TOML, with a tab in it
        (SOURCE, "“fashion-mnist-sample”", "line 5.*straight quotes"),
        ("[0, 5,", "[−5, 5,", "minus sign"),
        ("seed = 0", "seed =\xa00", "retype its spaces"),
        ("[0, 5, 10, 20, 30]", "2,5", "decimals with a point"),
        ("limit = 1000", "limit = 1e3", "data.limit = 1000.0: should be a valid integer"),
        ("seed = 0", "seed = 0\nseed = 1", "line 3.*seed = 1"),
        ("seed = 0", "seed = " + "9" * 5000, "not valid TOML"),
        ("seed = 0", "seed = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named_with_its_remedy(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, old, new)

"""Slips in a CSV of labels that would lose images, or split a class in two."""

import pytest

from semlink.phy import InputError
from semlink.testbed.datasets.labels_csv import read_labels


@pytest.fixture
def read(tmp_path):
    def call(text, encoding="utf-8"):
        for name in "abc":
            (tmp_path / name).touch()
        (tmp_path / "all.csv").write_bytes(text.encode(encoding))
        return [(f.path.name, f.label, f.split) for f in read_labels(tmp_path / "all.csv")]

    return call


@pytest.mark.parametrize(
    "text",
    [
        "path,label,subset\na,café,train\nb,cafe\u0301,test",
        'sep=;\r\n"Path";"Label";"Set";"Note"\r\n"a";"café";"Train";"two\nlines"\r\nb;café;TEST;\r\n',
    ],
)
def test_another_spelling_gives_the_same_list(read, text):
    assert read(text) == [("a", "café", "train"), ("b", "café", "test")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('a,"cat\nb,dog\nc,dog', "line 2 opens a quote that is never closed"),
        ('a,cat,"blurred\nb,dog\nc,dog\n', "line 2 opens a quote that is never closed"),
        ('a,"cat\nb,dog"\nc,dog', "line 2 opens a quote that takes in the lines after it"),
        ('a,cat,"\nb,dog,"\nc,dog', "line 2 opens a quote that takes in the lines after it"),
        ('a,"cat\nand dog"\nc,dog', "line 2 has a line break in its label"),
        ("a,cat\nb,“cat”", "line 3 has the label '“cat”', and another has 'cat'"),
        ("a,cat\nb,cat\u200b", "and another has 'cat'"),
        ("a,men's\nb,men’s", "and another has"),
        ("a,07\nb,7", "and another has '07'"),
    ],
)
def test_a_slip_is_named_by_its_line(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(f"path,label,note\n{lines}")


def test_excels_unicode_text_is_named(read):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read("path\tlabel\r\na\tcat\r\n", "utf-16")

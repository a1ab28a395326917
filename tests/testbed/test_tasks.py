"""Segmentation, leave-one-domain-out and `adapt`, on tasks that a few steps can learn."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from
from PIL import Image

from semlink.phy import InputError, SimulatedLink, SimulatedSettings
from semlink.phy.radio.link import RadioLink
from semlink.semantic.architecture import CoderShape
from semlink.semantic.output_store import OutputStore
from semlink.semantic.segmentation import training
from semlink.semantic.segmentation.coder import SpatialCoder
from semlink.semantic.segmentation.overlap import iou, mean_iou, overlaps
from semlink.semantic.segmentation.scheme import Segmenter
from semlink.testbed import adapt, load_experiment, load_split, replay, run, run_domains, train

CLASSES = ["dark", "<b>bright", "=absent"]
MASKS = arrays(np.uint8, (2, 3, 4), elements=sampled_from([0, 1, 2, 255]))
SEGMENTER = """
out = "model"
precision = "float32"
data = { source = ".", validation = 4 }
encoder = { model = "fashion-mnist" }
[coder]
shape = { symbols = 2, hidden = 16, head = 16 }
k = [16, 100]
epochs = 20
learning_rate = 1e-2
optimiser = "adam"
"""


@pytest.fixture(autouse=True)
def no_training_report(monkeypatch):
    monkeypatch.setattr("semlink.testbed.report.training.write_training_report", lambda *_: None)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Bright and dark squares at random, so that only the link can tell a receiver where."""
    folder, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    for number in range(46):
        part = "train" if number < 36 else "test"
        mask = random.integers(2, size=(2, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
        save(folder / part / f"{number}.png", 200 * mask)
        mask[:2] = 255
        save(folder / f"{part}annot" / f"{number}.png", mask)
    (folder / "train.toml").write_text(SEGMENTER)
    return folder, train(folder / "train.toml")


def segmenting(scenes, *settings):
    folder, model = scenes
    scheme = f"scheme=[{{ kind = 'scgir', model = '{model.folder}' }}]"
    sweep = "sweep={ k = 48, snr_db = [-40, 20] }"
    return load_experiment(None, [f"data.source={folder}", scheme, sweep, *settings])


@given(MASKS, MASKS)
def test_iou_is_that_of_sets_of_pixels(truth, predicted):
    expected = []
    for label in range(3):
        true, said = truth == label, (predicted == label) & (truth != 255)
        expected.append(
            (true & said).sum() / (true | said).sum() if (true | said).any() else np.nan
        )
    assert iou(overlaps(truth, predicted, 3).sum(0)) == pytest.approx(expected, nan_ok=True)


def test_each_symbol_returns_to_its_own_cell_and_copies_add_up():
    coder = SpatialCoder(CoderShape(symbols=2, hidden=8, head=8), 4, 2, (5, 7))
    made = []
    coder.sender["body"].register_forward_hook(lambda *call: made.append(call[2][0].flatten(1)))
    distinct = coder.distinct_symbols(
        torch.ones(1, 4, 5, 7).cumsum(3).cumsum(2), torch.tensor([70])
    )
    link = SimulatedLink(SimulatedSettings(channel="awgn"))
    evidence = coder.evidence(link.transmit(coder.fill(distinct, 70), 80))[0].flatten(1)
    gain = distinct.abs().square().mean().sqrt()
    assert torch.allclose(evidence[[0, 2, 1, 3]] * gain, made[0], atol=1e-3)
    reliability = coder.evidence(link.transmit(coder.fill(distinct, 80), 0))[0, 4:6]
    assert reliability.sum().item() == pytest.approx(60 * 1 / 2 + 10 * 2 / 3)


def test_a_segmentation_crosses_the_link_and_is_reported(scenes, tmp_path):
    experiment = segmenting(scenes, "batch_size=3")
    lost, heard = run(experiment, tmp_path).rows
    assert lost.miou < 0.45 < 0.8 < heard.miou_low <= heard.miou <= heard.miou_high

    data, scheme = load_split(scenes[0], "test"), Segmenter(scenes[1])
    symbols = scheme.encode(torch.from_numpy(data.images), 48)
    masks = scheme.decode(SimulatedLink(experiment.link).transmit(symbols, 20)).masks.numpy()
    assert heard.accuracy == pytest.approx((masks == data.masks)[:, 2:].mean(), abs=1e-6)
    totals = overlaps(data.masks, masks, 3).sum(0)
    assert heard.miou == pytest.approx(mean_iou(totals), abs=1e-6)
    lines = table(tmp_path / "iou.csv")[3:]
    assert [line["class"] for line in lines] == ["dark", "<b>bright", "'=absent"]
    assert float(lines[1]["iou"]) == pytest.approx(iou(totals)[1], abs=1e-6)
    page = (tmp_path / "report.html").read_text()
    assert ("&lt;b&gt;bright" in page, "<b>" in page) == (True, False)
    assert np.array_equal(np.load(tmp_path / "samples.npz")["pictures"][:, 0, 1, 0], masks[:8])


def test_on_a_radio_lost_frames_pixels_are_wrong(scenes, tmp_path, no_report):
    receive, link = RadioLink.receive, "link={ kind = 'software', channel = 'awgn', record = true }"

    def lose_half(self, images, snr_db, *rest):
        reception = receive(self, images, snr_db, *rest)
        reception.delivered[5:] &= snr_db == 20
        return reception

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RadioLink, "receive", lose_half)
        half, whole = run(segmenting(scenes, link, "sweep.snr_db=[19, 20]"), tmp_path).rows
    assert (half.delivered, whole.delivered, whole.radio) == (5, 10, "emulated")
    assert half.accuracy == pytest.approx(half.accuracy_delivered / 2, abs=1e-5)
    assert half.miou < 0.6 < 0.8 < whole.miou
    with pytest.raises(InputError, match="a capture has no masks"):
        replay(tmp_path / "captures", tmp_path / "again")


def test_a_label_free_sender_is_the_same_whatever_the_masks(scenes, tmp_path, monkeypatch):
    def made(name):
        settings = ["coder.labels=false", "coder.epochs=1", f"out={tmp_path / name}"]
        return train(scenes[0] / "train.toml", settings)

    first, thinned = made("a"), training._thinned
    monkeypatch.setattr(training, "_thinned", lambda *given: thinned(*given).flip(1))
    second = made("b")
    assert first.sender_sha256() == second.sender_sha256()
    assert first.card.coder.sha256 != second.card.coder.sha256


def test_black_and_white_masks_are_refused_since_white_is_no_class(tmp_path):
    save(tmp_path / "test/a.png", np.zeros((8, 8, 3), np.uint8))
    save(tmp_path / "testannot/a.png", 255 * np.eye(8, dtype=np.uint8))
    with pytest.raises(InputError, match="fewer than two classes"):
        load_split(str(tmp_path), "test")


def test_a_model_for_another_task_is_refused(scenes, tmp_path):
    for setting, message in [
        ("scheme.0.model=fashion-mnist", "fashion-mnist classifies"),
        ("scheme=[{ kind = 'bpg', model = 'fashion-mnist' }]", "needs an scgir"),
        ("data.source=fashion-mnist-sample", "has no masks"),
        (
            "scheduler={ table = 'fashion-mnist', target_accuracy = 0.5 }",
            "cannot serve segmentation",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            run(segmenting(scenes, setting), tmp_path)


def clothes(sample, folder, count, names=("trouser", "bag")):
    """Two of Fashion-MNIST's classes as pictures."""
    for name, label in zip(names, (1, 8), strict=True):
        for number, image in enumerate(sample.images[sample.labels == label][count]):
            save(folder / name / f"{number}.png", image[0].numpy())


def test_each_domain_is_left_out_in_turn(semlink, sample, no_report):
    clothes(sample, Path("data/a"), slice(0, 20))
    clothes(sample, Path("data/b"), slice(20, 50))
    clothes(sample, Path("data/swapped"), slice(50, 55), names=("bag", "trouser"))
    data = "data = { source = 'data', domain = 'each' }\n"
    Path("train.toml").write_text(
        f"out = 'm'\nprecision = 'float32'\n{data}encoder.model = 'fashion-mnist'\n[coder]\n"
        "shape = { symbols = 4, hidden = 16, head = 16 }\nk = [8, 8]\ncopies = 0\nepochs = 12\n"
        "learning_rate = 1e-2"
    )
    Path("run.toml").write_text(
        f"{data}sweep = {{ k = 8, snr_db = 20 }}\nscheme = [{{ kind = 'scgir', model = 'm' }}]"
    )
    assert semlink("train", "train.toml")[0] == 0
    assert "without b, training split: 45 images" in Path("m/b/card.json").read_text()
    assert semlink("run", "run.toml", "--out", "r")[0] == 0
    (line,) = table(Path("r/domains.csv"))
    each = [float(line[f"accuracy:{domain}"]) for domain in ("a", "b", "swapped")]
    assert each[2] < 0.3 < 0.7 < each[0]
    assert float(line["accuracy"]) == pytest.approx(np.mean(each), abs=1e-6)
    assert table(Path("r/b/results.csv"))[0]["images"] == "60"

    assert "--overwrite" in semlink("run", "run.toml", "--out", "r")[2]
    leak = "--set", "data.domain=a", "--set", "scheme.0.model=m/b"
    assert "has seen a" in semlink("run", "run.toml", *leak)[2]
    tuned = "--set=data.domain=a", "--set=out=tuned", "--set=coder={ model = 'm/b' }"
    assert "has seen the domain a" in semlink("train", "train.toml", *tuned)[2]
    card = Path("m/a/card.json")
    kept = card.read_text()
    card.write_text(kept.replace("data without a,", "data,"))
    unsplit = "--set=data.domain=a", "--set=scheme.0.model=m/a"
    assert "every domain of data" in semlink("run", "run.toml", *unsplit)[2]
    card.write_text(kept)
    Path("r/domains.csv").unlink()
    Path("r/report.html").unlink()
    assert run_domains("run.toml", "r", progress=None).means[0].accuracy == float(line["accuracy"])


def test_adapt_keeps_the_encoder_and_writes_an_experiment(semlink, sample, no_report):
    clothes(sample, Path("my clothes"), slice(0, 40))
    quick = (
        "coder.shape={ symbols = 4, hidden = 16, head = 16 }",
        "coder.epochs=12",
        "coder.copies=1",
    )
    quick = *quick, "coder.learning_rate=1e-2", "coder.k=[8, 8]"
    options = [word for setting in quick for word in ("--set", setting)]
    assert semlink("adapt", "fashion-mnist", "my clothes", "--out", "m", *options)[0] == 0
    card = json.loads(Path("m/card.json").read_text())
    assert card["classes"] == ["bag", "trouser"]
    assert (
        card["encoder"]["sha256"]
        == adapt("fashion-mnist", "my clothes", "m", quick).card.encoder.sha256
    )
    assert run("m/experiment.toml", "r").rows[-1].accuracy > 0.85

    recipe = Path("m/training.toml").read_text()
    for number in range(3):
        save(Path(f"loose/{number}.png"), sample.images[number, 0].numpy())
    assert "--overwrite" in semlink("adapt", "fashion-mnist", "my clothes", "--out", "m")[2]
    assert "no labels" in semlink("adapt", "fashion-mnist", "loose", "--out", "m", "--overwrite")[2]
    assert "another --out" in semlink("adapt", "m", "my clothes", "--out", "m", "--overwrite")[2]
    assert Path("m/training.toml").read_text() == recipe


def test_unlabelled_pictures_train_an_encoder_and_claim_no_accuracy(sample, tmp_path):
    for number in range(12):
        save(tmp_path / f"loose/{number}.png", sample.images[number, 0].numpy())
    (tmp_path / "train.toml").write_text(
        "out = 'm'\ndata.source = 'loose'\n[encoder]\nepochs = 1\nprojector = [8]\n"
        "backbone = { kind = 'compact', widths = [4, 4, 4], blocks = [0, 0] }"
    )
    card = train(tmp_path / "train.toml").card
    assert card.classes == ()
    assert "probe_accuracy" not in card.encoder.history[0]


def test_an_image_is_computed_once_in_any_company(tmp_path):
    images, computed = torch.arange(6, dtype=torch.uint8).view(6, 1, 1, 1), []

    def compute(some):
        computed.extend(some.ravel().tolist())
        return some.flatten(1) * 2.0

    for rows in ([0, 1, 2], [5, 2, 5, 0], [1, 5]):
        found = OutputStore(tmp_path).outputs(images[rows], compute, lambda *_: None)
        assert found.ravel().tolist() == [2 * row for row in rows]
    assert computed == [0, 1, 2, 5]


def test_larger_oblong_colour_images_serve_every_kind_of_scheme(tmp_path, no_report):
    random = np.random.default_rng(0)
    for number in range(28):
        colour = random.integers(60, size=3) + 190 * np.eye(3)[number % 2]
        part, name = "train" if number < 24 else "test", ("red", "green")[number % 2]
        save(tmp_path / f"d/{part}/{name}/{number}.png", np.full((50, 76, 3), colour, np.uint8))
    small = "backbone = { kind = 'compact', widths = [4, 4, 4], blocks = [0, 0] }"
    (tmp_path / "train.toml").write_text(
        f"out = 'm'\nprecision = 'float32'\ndata.source = 'd'\n"
        f"encoder = {{ {small}, epochs = 1, projector = [8] }}\n"
        f"classifier = {{ {small}, epochs = 1, copies = 1 }}\n"
        "deepjscc = { epochs = 1, k = [950, 950] }\n"
        "[coder]\nshape = { symbols = 4, hidden = 16, head = 16 }\nk = [950, 950]\nepochs = 12\n"
        "copies = 0\nlearning_rate = 0.02"
    )
    model = train(tmp_path / "train.toml").folder
    kinds = "'scgir'", "'bpg', pairs = ['4qam 1/2']", "'deepjscc'"
    schemes = ", ".join(f"{{ kind = {kind}, model = '{model}' }}" for kind in kinds)
    settings = [f"data.source={tmp_path / 'd'}", f"scheme=[{schemes}]", "link.channel=awgn"]
    experiment = load_experiment(None, [*settings, "sweep={ ratio = '1/12', snr_db = 20 }"])
    scgir, bpg, deepjscc = run(experiment, tmp_path / "r").rows
    assert (scgir.k, scgir.accuracy, bpg.delivered, deepjscc.delivered) == (950, 1, 4, 4)
    assert bpg.psnr_db > 35 > deepjscc.psnr_db > 0

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from semlink.phy import InputError, SimulatedLink, SimulatedSettings
from semlink.semantic import Rival, open_model, open_rival
from semlink.semantic.rivals.shapes import RIVALS
from semlink.testbed import load_experiment, replay, run, train

pytestmark = pytest.mark.usefixtures("no_report")

SHAPES = {
    "deepjscc": "{ kind = 'plain', widths = [16, 16, 16, 16] }",
    "semcc": "{ kind = 'residual', width = 16, blocks = [1, 0] }",
    "semre": "{ kind = 'residual', width = 16, blocks = [0, 1] }",
    "deepsc": "{ kind = 'transformer', width = 32, blocks = [1, 1] }",
}
TABLE = """
[{}]
shape = {}
judge = "fashion-mnist"
links = [{{ channel = "awgn" }}, {{ channel = "rayleigh", csi = "pilot", pilots = 2 }}]
k = [4, 64]
epochs = 2
batch_size = 16
optimiser = "adam"
learning_rate = 6e-3
"""
RECIPE = 'out = "model"\nprecision = "float32"\ndata = { source = "data.npz", validation = 32 }\n'
RECIPE += "".join(TABLE.format(*item) for item in SHAPES.items())


def training_file(folder, images, labels):
    classes = open_model("fashion-mnist").card.classes
    np.savez(folder / "data.npz", x_train=images[:, 0], y_train=labels, classes=classes)
    (folder / "train.toml").write_text(RECIPE)
    return folder / "train.toml"


def experiment(schemes, *settings):
    tables = ", ".join(f"{{ kind = '{kind}', model = '{model}' }}" for kind, model in schemes)
    sweep = "sweep={ k = 40, snr_db = [-10, 20] }"
    return load_experiment(None, ["data.limit=32", sweep, f"scheme=[{tables}]", *settings])


@pytest.fixture(scope="module", autouse=True)
def no_training_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("semlink.testbed.report.training.write_training_report", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory, sample):
    """All four rivals in one folder."""
    folder = tmp_path_factory.mktemp("rivals")
    return train(training_file(folder, sample.images[-352:], sample.labels[-352:]))


@pytest.mark.parametrize("kind", RIVALS)
def test_a_rival_learns_and_its_card_says_how(model, kind, sample):
    scheme, images = Rival(open_rival(model.folder, kind), kind), sample.images[:32]
    link = SimulatedLink(SimulatedSettings(channel="awgn"))
    pictures = scheme.decode(link.transmit(scheme.encode(images, 64), 20)).pictures.float()
    assert (pictures - images).square().mean() < 0.9 * (
        pictures.roll(1, 0) - images
    ).square().mean()
    part = getattr(model.card, kind)
    assert (part.k, part.judge, part.labels_used) == ((4, 64), "fashion-mnist", kind == "semcc")
    assert not (model.folder / "classifier.safetensors").exists()


@pytest.mark.parametrize("kind", ["semre", "semcc"])
def test_only_semcc_reads_the_labels(model, kind, sample, tmp_path):
    file = training_file(tmp_path, sample.images[-352:], sample.labels[-352:].roll(1))
    again = getattr(train(file, only=kind).card, kind)
    assert (again.sha256 == getattr(model.card, kind).sha256) == (kind != "semcc")


def test_above_its_highest_k_a_rival_gains_the_extra_energy(model, sample):
    scheme = Rival(open_rival(model.folder, "deepjscc"), "deepjscc")
    link = SimulatedLink(SimulatedSettings(channel="awgn"))

    def noiseless(k, snr_db):
        sent = scheme.encode(sample.images[:4], k)
        return scheme.decode(replace(link.transmit(sent, snr_db), symbols=sent)).pictures.int()

    assert (noiseless(640, -10) - noiseless(64, 0)).abs().max() <= 1
    assert (noiseless(160, -10 * np.log10(2.5)) - noiseless(64, 0)).abs().max() <= 1
    assert (noiseless(64, -10) - noiseless(64, 0)).abs().max() > 5


def test_a_lost_frame_gives_no_class_and_no_picture(model, sample):
    scheme = Rival(open_rival(model.folder, "deepsc"), "deepsc")
    heard = SimulatedLink(SimulatedSettings()).transmit(scheme.encode(sample.images[:2], 9), 10)
    decoded = scheme.decode(replace(heard, delivered=torch.tensor([True, False])))
    assert decoded.failed.tolist() == [False, True]
    assert decoded.pictures.flatten(1).any(1).tolist() == [True, False]


def test_rivals_and_the_label_cross_a_radio_and_replay_without_their_folder(model, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "mine")
    schemes = [*((kind, folder) for kind in RIVALS), ("label", "fashion-mnist")]
    radio = "link={ kind = 'software', record = true, channel = 'rayleigh', csi = 'pilot' }"
    live = run(experiment(schemes, radio), tmp_path / "live")
    shutil.rmtree(folder)
    assert all(row.delivered == 32 for row in live.rows)
    assert [row.psnr_db is None for row in live.rows[::2]] == [False] * 4 + [True]
    assert live.rows[-1].accuracy > 0.8
    again = replay(live.folder, tmp_path / "again")
    assert again.record.schemes == live.record.schemes
    assert np.array_equal(again.samples["pictures"], live.samples["pictures"])
    assert [row.accuracy for row in again.rows] == [row.accuracy for row in live.rows]
    with pytest.raises(InputError, match="judge cifar10 takes 10 classes of shape"):
        replay(live.folder, tmp_path / "judged", ["scheme.0.judge=cifar10"])


def test_a_rival_is_judged_by_the_classifier_that_judges_bpg(model, tmp_path):
    schemes = ("semre", model.folder), ("bpg", "fashion-mnist"), ("bpg-capacity", "fashion-mnist")
    settings = "sweep.k=100", "scheme.1.pairs=['16qam 1/2']"
    finished = run(experiment(schemes, *settings), tmp_path)
    assert len({s.sha256["classifier"] for s in finished.record.schemes.values()}) == 1
    assert "semre was trained only for k from 4 to 64" in finished.record.notes
    coded, bound = finished.rows[3], finished.rows[5]
    assert bound.delivered >= coded.delivered
    assert bound.psnr_mean_db > bound.psnr_db > coded.psnr_db


@pytest.mark.parametrize(
    ("kind", "setting", "message"),
    [
        ("deepjscc", "seed=0", "fashion-mnist has no deepjscc; `semlink train` makes one"),
        ("bpg-capacity", "link.kind=software", "no signal for a radio"),
        ("bpg-capacity", "link.csi=none", "needs to know the fading"),
    ],
)
def test_what_cannot_run_is_refused(kind, setting, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(experiment([(kind, "fashion-mnist")], setting), tmp_path)


def test_a_rival_with_no_judge_is_refused_before_training(sample, tmp_path):
    file = training_file(tmp_path, sample.images[:64], sample.labels[:64])
    file.write_text(RECIPE.replace('judge = "fashion-mnist"', ""))
    with pytest.raises(InputError, match="no classifier to judge"):
        train(file)


def cifar10(reference, kinds, *settings):
    source = f"data={{ source = '{reference / 'cifar10'}', limit = 256 }}"
    return experiment([(kind, "cifar10") for kind in kinds], source, *settings)


def test_the_bundled_rivals_reach_the_papers_figures_for_them(reference, tmp_path):
    least = {"deepjscc": 0.5, "semre": 0.65, "deepsc": 0.7, "semcc": 0.7, "label": 0.88}
    finished = run(cifar10(reference, least, "sweep={ k = 307, snr_db = 5 }"), tmp_path)
    assert {row.scheme: min(row.accuracy, least[row.scheme]) for row in finished.rows} == least
    assert len({s.sha256["classifier"] for s in finished.record.schemes.values()}) == 1


def test_deepjscc_is_within_a_decibel_of_its_authors_curve(reference, tmp_path):
    """arXiv 1809.01733, at k/n = 1/12, trained and tested at 13 dB."""
    settings = "link.channel=awgn", "sweep={ k = 256, snr_db = 13 }"
    (row,) = run(cifar10(reference, ["deepjscc"], *settings), tmp_path).rows
    assert row.psnr_mean_db == pytest.approx(28.3, abs=1)

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from semlink.phy import InputError
from semlink.semantic import ScGir, open_model
from semlink.semantic.networks import load_encoder
from semlink.semantic.training import loop
from semlink.semantic.training.coder import _task_loss
from semlink.testbed import compare, load_experiment, run, train

RECIPE = """
out = "model"
precision = "float32"
[data]
source = "data.npz"
validation = 100
[encoder]
backbone = { kind = "compact", widths = [8, 32, 32], blocks = [0, 1] }
projector = [32]
epochs = 2
batch_size = 64
first_view = { min_area = 0.5, flip = 0.5 }
[coder]
shape = { symbols = 8, hidden = 32, head = 32 }
links = [{ channel = "rayleigh" }, { channel = "tdl-a", csi = "pilot" }]
k = [1, 20]
epochs = 2
batch_size = 64
copies = 1
[classifier]
from_encoder = true
epochs = 2
batch_size = 64
copies = 1
"""


@pytest.fixture
def make(tmp_path, sample):
    """Writes a small training file and its data into a new folder."""

    def write(name, labels=sample.labels):
        (tmp_path / name).mkdir()
        x, y = sample.images[:, 0].numpy(), labels.numpy()
        arrays = {"x_train": x[:356], "y_train": y[:356], "x_test": x[-200:], "y_test": y[-200:]}
        np.savez(tmp_path / name / "data.npz", **arrays)
        (tmp_path / name / "train.toml").write_text(RECIPE)
        return tmp_path / name / "train.toml"

    return write


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A tiny DINOv2 with random weights, in the hub's layout."""
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("teacher")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1, image_size=28)
    Dinov2Model(config).save_pretrained(folder)
    return f"name = '{folder}', pixels = 28"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("semlink.semantic.hub.cached_assets_path", lambda *_: tmp_path / "cache")


def hashes(model):
    parts = model.card.encoder, model.card.coder, model.card.classifier
    return [part and part.sha256 for part in parts]


def test_a_trained_model_learns_and_runs(make, tmp_path):
    file = make("a")
    longer = [
        "coder.epochs=25",
        "coder.k=[1, 300]",
        "coder.learning_rate=1e-2",
        "classifier.epochs=12",
    ]
    model = train(file, longer)
    losses = [row["loss"] for row in model.card.encoder.history]
    assert losses[1] < losses[0]
    assert not model.card.encoder.labels_used
    assert "256 images" in model.card.coder.data
    assert model.card.coder.command.startswith(f"semlink train {file} --set coder.epochs=25")
    assert not list(model.folder.glob("*.checkpoint"))
    settings = [f"scheme.{n}.model={model.folder}" for n in (0, 1)] + [
        f"data.source={file.with_name('data.npz')}",
        "sweep={ k = 200, snr_db = 20 }",
        "link.channel=awgn",
        "scheme.1.pairs=['16qam 2/3']",
    ]
    rows = run(load_experiment(None, settings), tmp_path / "run").rows
    assert min(row.accuracy for row in rows) > 0.45


@pytest.mark.parametrize("optimiser", ["muon", "adam"])
def test_an_interrupted_training_ends_with_the_same_weights(make, monkeypatch, optimiser):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr(
        "semlink.testbed.report.training.embed", lambda *_: {"percent": 1, "png": "", "name": ""}
    )
    settings = [f"{part}.optimiser={optimiser}" for part in ("encoder", "coder", "classifier")]
    unbroken, file, steps = train(make("a"), settings), make("b"), []

    def stop_once(task, done, total, note=""):
        if ":" not in task:
            steps.append((task, done))
            if done == 5:
                raise KeyboardInterrupt

    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train(file, settings, progress=stop_once)
    resumed = train(file, settings, progress=stop_once)
    assert len(steps) == len(set(steps)) == 3 * 8
    assert hashes(resumed) == hashes(unbroken)
    assert resumed.card.coder.history == unbroken.card.coder.history


def test_a_killed_training_resumes_from_its_checkpoint(make):
    file, settings = make("a"), ["encoder.epochs=12"]
    program = (
        "from semlink.semantic.training import loop; from semlink.testbed import train;"
        f"loop.CHECKPOINT_EVERY_S = 0; train({str(file)!r}, {settings}, only='encoder')"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, "-c", program], env=environment) as process:
        while process.poll() is None and not (file.parent / "model/encoder.checkpoint").exists():
            time.sleep(0.005)
        process.kill()
    steps = []
    with pytest.raises(InputError, match="other settings or data"):
        train(file, ["encoder.epochs=13"])
    resumed = train(
        file, settings, only="encoder", progress=lambda _, done, *__: steps.append(done)
    )
    assert 1 < steps[0] <= steps[-1] == 48
    assert hashes(resumed) == hashes(train(make("b"), settings, only="encoder"))


@pytest.mark.parametrize("taught", [False, True])
def test_no_label_reaches_the_encoder_or_a_label_free_coder(make, sample, teacher, taught):
    settings = ["coder.labels=false", "coder.neighbours=5", "encoder.epochs=1"]
    if taught:
        settings += [f"encoder.teacher={{ {teacher} }}", "encoder.neighbours=3", "encoder.mix=0.5"]
    senders = []
    for file in make("a"), make("b", labels=sample.labels.flip(0)):
        train(file, settings, only="encoder")
        senders.append(ScGir(train(file, settings, only="coder")))
    assert senders[0].model.card.encoder.sha256 == senders[1].model.card.encoder.sha256
    assert torch.equal(*(sender.encode(sample.images[:50], 8) for sender in senders))
    assert not torch.equal(*(sender.coder.head[-1].weight for sender in senders))
    assert (senders[0].model.card.encoder.teacher is not None) == taught


def test_an_encoder_trained_further_keeps_its_start_and_names_its_teacher(make, teacher):
    first = train(make("a"), [f"encoder.teacher={{ {teacher} }}"], only="encoder")
    table = (
        f"encoder={{ start = '{first.folder}', epochs = 1, learning_rate = 1e-9, projector = [8] }}"
    )
    further = train(file := make("b"), [table], only="encoder")
    assert further.card.encoder.start == first.card.encoder
    assert further.card.encoder.teacher == first.card.encoder.teacher
    before, after = ([*load_encoder(model).parameters()] for model in (first, further))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)
    for key in ("start", "model"):
        with pytest.raises(InputError, match="seen some of the validation images"):
            train(make(key), [f"encoder={{ {key} = '{first.folder}' }}", "data.validation=101"])
    with pytest.raises(InputError, match="also the model to be made"):
        train(file, [table, f"out={first.folder}"], overwrite=True)


def test_a_part_is_finished_though_its_card_lacks_newer_keys(make):
    model = train(file := make("a"), only="encoder")
    card = json.loads((model.folder / "card.json").read_text())
    del card["encoder"]["recipe"]["mix"]
    (model.folder / "card.json").write_text(json.dumps(card))
    assert hashes(train(file, only="encoder")) == hashes(model)


def test_the_decisive_loss_runs_from_cross_entropy_to_the_error_rate():
    logits, labels = torch.tensor([[0.2, 0.8], [0.5, 0.5]]).log(), torch.tensor([1, 0])
    entropy = -(np.log(0.8) + np.log(0.5)) / 2
    losses = [_task_loss(logits, labels, q).item() for q in (0, 1e-6, 1)]
    assert losses == pytest.approx([entropy, entropy, 0.35], rel=1e-4)


def test_labels_do_reach_a_labelled_coder(make, sample):
    files = make("a"), make("b", labels=sample.labels.flip(0))
    models = [
        train(file, ["encoder={ model = 'fashion-mnist' }", "classifier.epochs=1"])
        for file in files
    ]
    assert not torch.equal(*(ScGir(model).encode(sample.images[:50], 8) for model in models))


def test_a_hub_model_serves_as_the_backbone_and_results_say_so(make, teacher, tmp_path):
    file, settings = make("a"), [f"encoder={{ backbone = {{ kind = 'hub', {teacher} }} }}"]
    with pytest.raises(InputError, match="from_encoder needs"):
        train(file, settings)
    train(file, settings, only="encoder")
    model = train(file, settings, only="coder")
    changes = [f"scheme=[{{ kind = 'scgir', model = '{model.folder}' }}]", "data.limit=20"]
    finished = run(load_experiment(None, [*changes, "sweep={k=21,snr_db=5}"]), tmp_path / "run")
    assert finished.record.notes == ("scgir was trained only for k from 1 to 20",)
    row = finished.rows[0]
    assert (row.teacher, row.coder) == (model.card.encoder.architecture.name, "labelled")


def test_a_dinov2_that_was_tuned_with_labels_is_refused(make, tmp_path):
    from transformers import Dinov2Config, Dinov2ForImageClassification

    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
    Dinov2ForImageClassification(config).save_pretrained(tmp_path / "tuned")
    with pytest.raises(InputError, match="only a plain Dinov2Model"):
        train(make("a"), [f"encoder.teacher={{ name = '{tmp_path / 'tuned'}' }}"])


def test_what_was_built_on_a_replaced_encoder_is_trained_again(make, teacher):
    file, taught = make("a"), [f"encoder.teacher={{ {teacher} }}"]
    before = hashes(train(file))
    train(file, taught, only="encoder", overwrite=True)
    after = train(file, taught)
    assert not set(before) & set(hashes(after))
    assert after.card.classifier.teacher == after.card.encoder.teacher is not None


def test_a_finished_part_is_kept_unless_overwritten(make):
    file = make("a")
    train(file, only="encoder")
    first = train(file, only="coder")
    assert train(file, only="coder").card == first.card
    with pytest.raises(InputError, match="finished encoder made with other settings"):
        train(file, ["seed=1"])
    assert open_model(first.folder).card == first.card
    second = train(file, ["encoder.epochs=1"], only="encoder", overwrite=True)
    with pytest.raises(InputError, match="trained for another encoder"):
        ScGir(second)
    assert hashes(train(file, only="coder"))[1] != hashes(first)[1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("encoder.epoch=3", "unknown key encoder.epoch (did you mean epochs?)"),
        ("coder.snr_db=[5, 0]", "snr_db must be [lowest, highest]"),
        ("data.validation=5000", "data.validation = 5000"),
        ("data.source=fashion-mnist-sample", "has no train split"),
        ("data.classes=['a']", "names 1 classes"),
        ("device=cuda:99", "no such GPU"),
        ("encoder.model=fashion-mnist", "has no effect"),
    ],
)
def test_a_mistake_stops_training_before_any_work(semlink, make, setting, message):
    file = make("a")
    status, _, errors = semlink("train", file, "--set", setting)
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not (file.parent / "model").exists()


def test_the_training_report_sets_models_side_by_side(make, tmp_path):
    model = train(make("a"), ["out=" + str(tmp_path / "<b>&")], only="encoder")
    page = compare([model.folder, "fashion-mnist"], tmp_path / "report").read_text()
    assert "&lt;b&gt;&amp;: encoder" in page
    assert page.count("data:image/png") == 4
    card = json.loads(Path(model.folder, "card.json").read_text())
    assert np.shape(card["encoder"]["correlation"]["after"]) == (10, 10)
    assert np.abs(card["encoder"]["correlation"]["before"]).max() > 0.1

"""The exported sender, in onnxruntime, against the scheme on real images."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from semlink.phy import InputError
from semlink.semantic import Rival, ScGir, export_onnx, open_model, open_rival
from semlink.semantic.architecture import Hub
from semlink.semantic.card import Model
from semlink.semantic.hub import HubBackbone
from semlink.testbed import adapt, load_split

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def symbols(path, images):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (found,) = onnxruntime.InferenceSession(path, options).run(["symbols"], {"images": images})
    assert (found.dtype, found.shape[::2]) == (np.float32, (len(images), 2))
    return found.view(np.complex64)[..., 0]


def check(path, scheme, k):
    channels, *size = scheme.model.card.image_shape
    images = load_split("fashion-mnist-sample", "test", 33, size=size, channels=channels).images
    expected = scheme.encode(torch.from_numpy(images), k).numpy()
    for count in (1, 33):
        found = symbols(path, images[:count])
        assert found.shape == (count, k)
        assert np.abs(found - expected[:count]).max() < 1e-4
        assert np.allclose(np.mean(np.abs(found.astype(complex)) ** 2, 1), 1, atol=1e-5)


# Their coders make 64 distinct symbols. At the largest k, one long sum would miss the power.
@pytest.mark.parametrize(
    ("name", "k"), [("fashion-mnist", 7), ("cifar10-label-free", 64), ("cifar10", 30_001)]
)
def test_the_file_sends_what_scgir_sends(tmp_path, name, k):
    done = export_onnx(name, tmp_path / "a.onnx", k)
    assert (done.scheme, 0 < done.difference < 1e-4) == ("scgir", True)
    check(done.path, ScGir(open_model(name)), k)


@pytest.mark.parametrize(
    ("source", "named", "kind", "k"),
    [("cifar10-deepjscc", None, "deepjscc", 1500), ("cifar10", "deepsc", "deepsc", 50)],
)
def test_the_file_sends_what_a_rival_sends(tmp_path, source, named, kind, k):
    done = export_onnx(source, tmp_path / "a.onnx", k, scheme=named)
    scheme = Rival(open_rival(source, kind), kind)
    check(done.path, scheme, k)
    stored = sum(np.prod(weight.dims) for weight in onnx.load(done.path).graph.initializer)
    assert stored < 0.75 * sum(weight.numel() for weight in scheme.network.parameters())


@pytest.mark.parametrize("side", [20, 40], ids=["enlarged", "shrunk"])
def test_a_model_adapted_on_a_hub_backbone_is_exported(tmp_path, monkeypatch, sample, side):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr("semlink.semantic.hub.cached_assets_path", tmp_path.joinpath)
    monkeypatch.setattr("semlink.testbed.report.training.write_training_report", lambda *_: None)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 70}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path / "vit")
    backbone = Hub(name=str(tmp_path / "vit"), pixels=28)
    card = open_model("cifar10-dinov2").card
    own = {"architecture": backbone, "sha256": HubBackbone(backbone).sha256}
    card = card.model_copy(update={"encoder": card.encoder.model_copy(update=own), "coder": None})
    (tmp_path / "card.json").write_text(card.model_dump_json())
    np.savez(tmp_path / "a.npz", x_train=sample.images[:60], y_train=sample.labels[:60])
    quick = "coder.shape={ symbols = 4, hidden = 16, head = 16 }", "coder.epochs=1"
    model = adapt(tmp_path, tmp_path / "a.npz", tmp_path / "m", [*quick, f"data.size={side}"])
    done = export_onnx(model.folder, tmp_path / "a.onnx", 10)
    check(done.path, ScGir(model), 10)
    assert "Resize" not in {node.op_type for node in onnx.load(done.path).graph.node}


def test_the_command_writes_one_plain_file_that_holds_only_the_sender(semlink):
    Path("a.onnx").write_text("mine")
    status, _, errors = semlink("export", "fashion-mnist", "a.onnx", "--k", 78)
    assert (status, "--overwrite" in errors, Path("a.onnx").read_text()) == (2, True, "mine")
    status, output, errors = semlink("export", "fashion-mnist", "a.onnx", "--k", 78, "--overwrite")
    assert (status, "[images, 78, 2]" in output, errors) == (0, True, "")
    assert list(Path().iterdir()) == [Path("a.onnx")]

    file, model = onnx.load("a.onnx"), open_model("fashion-mnist")
    notes = {entry.key: entry.value for entry in file.metadata_props}
    assert (notes["model"], notes["k"], json.loads(notes["image_shape"])) == (
        "fashion-mnist",
        "78",
        [1, 28, 28],
    )
    assert notes["sender_sha256"] == model.sender_sha256()
    assert (file.ir_version, [(one.domain, one.version) for one in file.opset_import]) == (
        8,
        [("", 18)],
    )
    kinds = {value.type.tensor_type.elem_type for value in file.graph.value_info}
    assert kinds <= {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}
    assert b".py" not in b"".join(node.SerializeToString() for node in file.graph.node)
    scheme = ScGir(model)
    needed = sum(
        w.numel() for w in (*scheme.encoder.parameters(), *scheme.coder.sender.parameters())
    )
    stored = sum(np.prod(weight.dims) for weight in file.graph.initializer)
    assert stored == pytest.approx(needed, rel=0.005)


def test_a_file_that_fails_its_own_check_is_not_written(tmp_path, monkeypatch):
    send = ScGir.send
    monkeypatch.setattr(ScGir, "send", lambda *call: 1.0002 * send(*call))
    with pytest.raises(InputError, match="nothing was written"):
        export_onnx("fashion-mnist", tmp_path / "a.onnx", 8)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cifar10", "a.onnx", "--k", 0), "from 1 to 100000"),
        (("cifar10", "a.onnx", "--k", 100_001), "from 1 to 100000"),
        (("cifar11", "a.onnx", "--k", 8), "no model at cifar11"),
        (("cifar10", ".", "--k", 8, "--overwrite"), "is a folder"),
        (("fashion-mnist", "a.onnx", "--k", 8, "--scheme", "semcc"), "has no semcc"),
        (("cifar10-semcc", "a.onnx", "--k", 8, "--scheme", "scgir"), "has no encoder"),
    ],
)
def test_a_bad_request_is_named(semlink, arguments, message):
    status, _, errors = semlink("export", *arguments)
    assert (status, message in errors, list(Path().iterdir())) == (2, True, [])


def test_models_that_are_not_served_are_refused(monkeypatch, tmp_path):
    def refusal(name, **parts):
        model = open_model(name)
        changed = Model(name, model.folder, model.card.model_copy(update=parts))
        monkeypatch.setattr("semlink.semantic.exporting.open_model", lambda _: changed)
        with pytest.raises(InputError) as error:
            export_onnx(name, tmp_path / "a.onnx", 8)
        return str(error.value)

    spatial = open_model("cifar10").card.coder.model_copy(update={"grid": (4, 4)})
    assert "segments" in refusal("cifar10", coder=spatial)
    assert "--scheme" in refusal("cifar10-semcc", semre=open_model("cifar10-semre").card.semre)


def test_without_the_extra_one_line_says_what_to_install(semlink, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert semlink("export", "cifar10", "a.onnx", "--k", 8) == (
        2,
        "",
        'semlink: exporting needs the onnx extra: pip install "onnx>=1.18" "onnxruntime>=1.22" '
        '"onnxscript>=0.5"\n',
    )

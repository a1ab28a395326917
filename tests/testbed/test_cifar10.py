"""The bundled CIFAR-10 models, on the first 2,000 test images."""

import pytest
import torch

from semlink.semantic import open_model
from semlink.semantic.batches import infer, to_float
from semlink.semantic.networks import load_classifier, load_encoder
from semlink.testbed import load_experiment, load_split, run

MODELS = ["cifar10", "cifar10-label-free", "cifar10-scratch"]


@pytest.fixture(scope="module")
def rows(reference, tmp_path_factory):
    schemes = ", ".join(f"{{ kind = 'scgir', model = '{name}' }}" for name in MODELS)
    settings = [f"data.source={reference / 'cifar10'}", "data.limit=2000", f"scheme=[{schemes}]"]
    settings.append("sweep={ k = [2, 8, 65, 307, 1843], snr_db = [-5, 5, 60] }")
    finished = run(load_experiment(None, settings), tmp_path_factory.mktemp("cifar10"))
    return {(row.model, row.k, row.snr_db): row for row in finished.rows}


@pytest.mark.parametrize(
    ("model", "k", "published"),
    [
        ("cifar10", 307, 0.943),
        ("cifar10", 8, 0.885),
        ("cifar10-label-free", 307, 0.937),
        ("cifar10-label-free", 8, 0.838),
        ("cifar10-scratch", 307, 0.857),
    ],
)
def test_accuracy_over_rayleigh_at_5_db_is_as_published(rows, model, k, published):
    assert rows[model, k, 5].accuracy_low <= published <= rows[model, k, 5].accuracy_high


def test_accuracy_never_falls_as_k_or_snr_rises(rows):
    for (model, k, snr_db), row in rows.items():
        better = [
            r for (m, rate, snr), r in rows.items() if m == model and rate >= k and snr >= snr_db
        ]
        assert min(other.accuracy for other in better) >= row.accuracy_low


def test_results_say_how_each_model_was_made(rows):
    assert [(rows[model, 8, 5].coder, rows[model, 8, 5].teacher) for model in MODELS] == [
        ("labelled", "facebook/dinov2-small"),
        ("label-free", "facebook/dinov2-small"),
        ("labelled", "none"),
    ]


def test_the_encoder_is_small_and_the_baselines_classifier_is_as_good(rows, reference):
    model, data = open_model("cifar10"), load_split(str(reference / "cifar10"), "test", 2000)
    assert sum(weight.numel() for weight in load_encoder(model).parameters()) <= 5e6
    labels = infer(load_classifier(model), to_float(torch.from_numpy(data.images))).argmax(1)
    assert (labels.numpy() == data.labels).mean() >= rows["cifar10", 307, 60].accuracy - 0.01

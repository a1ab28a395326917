import itertools
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from semlink.phy import InputError, LinkLayer, SionnaChannel, equalise, pair, unit_power, unpair
from semlink.testbed import open_link, replay, run
from semlink.testbed.catalogue import EXAMPLE_CAPTURE

EXAMPLES = Path(__file__).parent.parent / "examples"
REALS = np.random.default_rng(0).normal(size=(40, 24)).astype(np.float32)
LINKS = {
    "pilots": {"channel": "tdl-a", "csi": "pilot"},
    "no csi": {"csi": "none"},
    "radio": {"kind": "software", "channel": "rayleigh"},
    "trace": {"kind": "trace", "capture": EXAMPLE_CAPTURE},
}


def send(link, reals):
    reception = link.transmit(unit_power(pair(reals)), 5, k=link.settings.channel_uses(12))
    symbols, variance = equalise(reception)
    return reception, unpair(symbols), variance


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("keys", LINKS.values(), ids=LINKS)
def test_a_link_gives_tensorflow_the_values_and_gradients_that_it_gives_torch(keys, graph):
    weights = np.cos(np.arange(REALS.size, dtype=np.float32)).reshape(REALS.shape)
    with open_link(**keys) as link:
        ours = torch.tensor(REALS, requires_grad=True)
        expected = send(link, ours)
        (expected[1].tanh() * torch.tensor(weights)).sum().backward()

    def step(reals):
        with tf.GradientTape() as tape:
            tape.watch(reals)
            results = send(link, reals)
            loss = tf.reduce_sum(tf.tanh(results[1]) * weights)
        return results, tape.gradient(loss, reals)

    if graph:
        step = tf.function(step, input_signature=[tf.TensorSpec([None, 24])])
    with open_link(**keys) as link:
        found, gradient = step(tf.constant(REALS))
    assert float(found[0].airtime_s) == expected[0].airtime_s
    for name in ("symbols", "channel", "noise_variance", "delivered", "signal_power"):
        theirs = getattr(found[0], name)
        assert tf.is_tensor(theirs)
        wanted = getattr(expected[0], name).detach()
        np.testing.assert_allclose(theirs.numpy(), wanted.numpy(), rtol=1e-2, atol=1e-3)
    for theirs, wanted in zip([*found[1:], gradient], [*expected[1:], ours.grad], strict=True):
        np.testing.assert_allclose(theirs, wanted.detach(), rtol=1e-2, atol=2e-3)
    assert ours.grad.abs().mean() > 0.1


def test_a_lost_row_is_erased_as_in_torch():
    reception = open_link().transmit(unit_power(pair(tf.constant(REALS))), 5)
    lost = reception.__class__(**vars(reception) | {"delivered": tf.range(40) > 0})
    symbols, variance = equalise(lost)
    assert not symbols[0].numpy().any()
    assert np.isinf(variance[0]).all()
    assert np.isfinite(variance[1:]).all()


def test_a_graph_meets_a_new_channel_at_each_call():
    channel = tf.function(SionnaChannel(open_link(channel="awgn"), return_variance=True).forward)
    x = tf.ones([50, 4, 100], tf.complex128) * 3
    (first, variance), (second, _) = channel(x, tf.constant(0.2)), channel(x, tf.constant(0.2))
    assert first.dtype == tf.complex128
    np.testing.assert_allclose(variance, 0.2, rtol=1e-4)
    assert np.var(first - second) == pytest.approx(0.4, rel=0.04)


def test_a_mistake_is_the_same_error():
    with pytest.raises(InputError, match="mean power"):
        open_link().transmit(pair(tf.constant(REALS)), 5)


class Pixels(tf.Module):
    """Sends the pixels themselves, and is written as `tf.function`s."""

    @tf.function
    def encode(self, images, k):
        assert images.shape[1:] == (28, 28, 1)
        phases = tf.reshape(tf.cast(images, tf.float32), [-1, k]) / 255
        return tf.exp(tf.complex(0.0, phases))

    @tf.function
    def decode(self, reception):
        phases = tf.clip_by_value(tf.math.angle(equalise(reception)[0]), 0, 1)
        return tf.reshape(phases, [-1, 28, 28, 1])


def test_a_tensorflow_scheme_sends_pictures_with_their_channels_last(tmp_path, no_report):
    tables = {
        "data": {"limit": 30},
        "link": {"channel": "awgn"},
        "sweep": {"k": 784, "snr_db": 80},
        "scheme": [
            {"kind": Pixels(), "model": "fashion-mnist"},
            {"kind": "label", "model": "fashion-mnist"},
        ],
    }
    ours, clean = run(tables, tmp_path).rows
    assert ours.psnr_db > 60
    assert ours.accuracy == clean.accuracy


def test_keras_weights_are_recorded_and_dropout_is_off(tmp_path, no_report):
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.sender = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(16)])
            self.head = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(10)])

        def encode(self, images, k):
            return unit_power(pair(self.sender(images / 255)))

        def decode(self, reception):
            return self.head(unpair(equalise(reception)[0]))

    mine = Mine()
    tables = {"data": {"limit": 30}, "sweep": {"k": 8, "snr_db": 5}, "scheme": [mine]}
    first, again = run(tables, tmp_path / "a"), run(tables, tmp_path / "b")
    assert (first.record, first.rows) == (again.record, again.rows)
    mine.head.layers[1].bias.assign_add(tf.ones(10))
    before, after = (r.record.schemes["own Mine"] for r in (first, run(tables, tmp_path / "c")))
    assert before.sha256 != after.sha256
    assert before.sends == after.sends


def test_the_framework_is_never_guessed(tmp_path, no_report):
    sender = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(16)])
    names = {"__name__": "theirs", "pair": pair, "unit_power": unit_power}
    names["sender"] = torch.nn.Linear(1, 1)  # left over in a notebook
    source = """
class Mine:
    def encode(self, images, k):
        return unit_power(pair(self.sender()(images / 255)))
    def decode(self, reception):
        return reception.delivered.numpy().astype(int)
"""
    exec(source, names)
    scheme = names["Mine"]()
    tables = {"data": {"limit": 4}, "sweep": {"k": 8, "snr_db": 5}, "scheme": [scheme]}
    scheme.sender = lambda: sender
    assert run(tables, tmp_path / "a").record.schemes["own Mine"].framework == "tensorflow"
    scheme.sender = itertools.repeat(sender).__next__
    with pytest.raises(InputError, match="could be PyTorch's or TensorFlow's"):
        run(tables, tmp_path / "b")
    scheme.other = torch.nn.Linear(1, 1)
    with pytest.raises(InputError, match="taken for PyTorch's"):
        run(tables, tmp_path / "b")
    scheme.framework = "tensorflow"
    assert run(tables, tmp_path / "b").record.schemes["own Mine"].framework == "tensorflow"


def test_a_layer_carries_feature_maps_in_a_functional_model():
    layer = keras.layers.Lambda(LinkLayer(open_link(channel="awgn"), snr_db=90))
    model = keras.Model(inputs := keras.Input((2, 3, 4)), layer(inputs))
    heard = model.predict(REALS.reshape(-1, 2, 3, 4), verbose=0).reshape(REALS.shape)
    np.testing.assert_allclose(heard, unpair(unit_power(pair(REALS))), atol=1e-3)


@pytest.mark.parametrize("module", ["own_torch", "own_keras"])
def test_an_example_runs_simulated_and_on_an_emulated_pluto_beside_bpg(
    module, semlink, emulator, no_report
):
    from semlink.testbed import open_run

    assert len((EXAMPLES / f"{module}.py").read_text().splitlines()) < 30
    changes = [f"scheme.0.kind={module}:Mine", "data.limit=100", "sweep.snr_db=20"]
    changes += ["scheme.1.pairs=['16qam 1/2']"]
    radio = f"kind='pluto', uri='{emulator.uris[0]}', frequency_hz=915e6, record=true"
    for out, more in {"sim": [], "air": [f"link={{ {radio}, channel='rayleigh' }}"]}.items():
        words = [word for change in changes + more for word in ("--set", change)]
        assert semlink("run", EXAMPLES / "own.toml", "--out", out, *words)[0] == 0
    simulated, emulated = open_run("sim").rows, open_run("air").rows
    assert [row.scheme for row in emulated] == [f"{module}:Mine", "bpg 16qam 1/2"]
    assert emulated[0].radio == "emulated"
    assert min(row.accuracy for row in simulated) > 0.7
    assert [row.accuracy for row in emulated] == pytest.approx(
        [row.accuracy for row in simulated], abs=0.05
    )
    again = replay("air", "again", own=[f"{module}:Mine"]).rows
    assert [row.accuracy for row in again] == [row.accuracy for row in emulated]


def test_nothing_imports_tensorflow_unless_the_user_has(tmp_path):
    script = """
import sys
from semlink.testbed import run
run(sys.argv[1])
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    text = (EXAMPLES / "own.toml").read_text().replace("limit = 500", "limit = 4")
    text = text.replace('Mine" ', f'Mine"\nfolder = {str(EXAMPLES)!r}')
    (tmp_path / "own.toml").write_text(text.replace("[0, 10, 20, 30]", "0"))
    subprocess.run([sys.executable, "-c", script, "own.toml"], cwd=tmp_path, check=True)

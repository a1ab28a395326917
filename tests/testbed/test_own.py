import functools
import itertools
import json
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from semlink.phy import InputError, equalise, pair, unit_power, unpair
from semlink.semantic import Bpg, Decoded, PictureCoder, ScGir, open_model
from semlink.semantic.own.answers import Task
from semlink.semantic.own.scheme import Own
from semlink.semantic.settings import BpgSettings
from semlink.testbed import gaps, load_experiment, load_split, open_link, open_run, replay, run
from semlink.testbed.own_classes import run_labels
from semlink.testbed.plan import make_plan
from semlink.testbed.recording import tag
from semlink.testbed.report.gap import gap_tables

pytestmark = pytest.mark.usefixtures("no_report")

MODULE = """
import torch
from semlink.phy import equalise, pair, unit_power, unpair

torch.manual_seed({seed})
encoder, decoder = torch.nn.Linear(784, 16), torch.nn.Linear(16, 10)

class Mine:
    def encode(self, images, k):
        return unit_power(pair(encoder(images.flatten(1) / 255)))

    def decode(self, reception):
        return decoder(unpair(equalise(reception)[0]))

class Reversed(Mine):
    def encode(self, images, k):
        return super().encode(images, k).flip(1)

class Unequalised(Mine):
    def decode(self, reception):
        return decoder(unpair(reception.symbols)).argmax(1)

class Equalised(Mine):
    def decode(self, reception):
        return super().decode(reception).argmax(1)

class Contrary(Mine):
    def decode(self, reception):
        return -super().decode(reception)
"""
FILE = """
data.limit = 40
sweep = { k = 8, snr_db = 5 }
scheme = [{ kind = "mine:Mine" }]
"""


class Linear(nn.Module):
    def __init__(self, outputs=10):
        super().__init__()
        torch.manual_seed(0)
        self.sender = nn.Sequential(nn.Flatten(), nn.Linear(784, 16), nn.BatchNorm1d(16))
        self.head = nn.Linear(16, outputs)

    def encode(self, images, k):
        return unit_power(pair(self.sender(images / 255)))

    def decode(self, reception):
        return self.head(unpair(equalise(reception)[0]))


def changed(encode=lambda symbols: symbols, decode=lambda scores: scores):
    class Changed(Linear):
        def encode(self, images, k):
            return encode(super().encode(images, k))

        def decode(self, reception):
            return decode(super().decode(reception))

    return Changed()


def tables(*schemes, **more):
    return {"data": {"limit": 40}, "sweep": {"k": 8, "snr_db": 5}, "scheme": schemes} | more


def predictions(finished):
    return np.load(finished.folder / "predictions.npz")["labels"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, apart from the working directory."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "my work").mkdir()
    (folder / "mine.py").write_text(MODULE.format(seed=0))
    (folder / "e.toml").write_text(FILE)
    yield folder
    sys.modules.pop("mine", None)


def test_built_in_schemes_score_the_same_as_ones_own(tmp_path):
    model, bpg = open_model("fashion-mnist"), {"kind": "bpg", "pairs": ["16qam 2/3"]}
    (chosen,) = BpgSettings(**bpg, model="").candidates
    named = [table | {"model": "fashion-mnist"} for table in ({"kind": "scgir"}, bpg)]
    sweep = {"k": np.array([8, 150]), "snr_db": range(5, 20, 10)}
    own = ScGir(model), Bpg(PictureCoder(model), chosen)
    finished = run(tables(*named, *own, sweep=sweep, link={"csi": "pilot"}), tmp_path)
    told = {"scheme", "model", "coder", "teacher", "pair", "decoder"}
    rows = [row.model_dump(exclude=told) for row in finished.rows]
    assert rows[:8] == rows[8:]
    assert any(row["lost_too_large"] for row in rows)
    assert any(row["lost_in_channel"] and row["psnr_db"] for row in rows)
    assert finished.table["scheme"].to_pylist()[8::4] == ["own ScGir", "own Bpg"]
    assert f"{100 * finished.rows[-1].accuracy:.1f}" in str(finished)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (changed(lambda x: unit_power(x.repeat(1, 2))), "16 symbols an image, not 8.*k = 16"),
        (changed(lambda x: unit_power(x[:, :4])), "4 symbols an image, not 8"),
        (changed(lambda x: 1.1 * x), "mean power of 1.21"),
        (changed(lambda x: x * torch.nan), "encode.*NaN"),
        (changed(unpair), "gave reals"),
        (changed(lambda x: x[:1]), r"\[4, 8\] symbols"),
        (changed(lambda x: (x, x)), "tuple"),
        (changed(decode=lambda y: y * torch.inf), "decode.*NaN or infinity"),
        (changed(decode=lambda y: y[:, :1]), "1 scores, but there are 10 classes"),
        (changed(decode=lambda y: y.repeat(1, 2)), "20 scores, but there are 10 classes"),
        (changed(decode=lambda y: y[:, 0]), "whole class number"),
        (changed(decode=lambda y: y.argmax(1) + 10), "outside 0 to 9"),
        (changed(decode=lambda y: y[1:]), "for 4 images"),
        (changed(decode=lambda y: torch.zeros(len(y), 1, 28, 28)), "needs a model"),
        (changed(decode=lambda y: torch.zeros(len(y), 28, 28, 1)), r"must be \[4, 1, 28, 28\]"),
        (changed(decode=lambda y: -torch.ones(len(y), 1, 28, 28)), "floats from -1 to -1"),
        (type("Named", (Linear,), {"classes": lambda _: []}), "`classes` is not a list"),
        (nn.Linear(2, 2), "no encode method"),
        (ScGir, "no arguments"),
        ({"kind": "own"}, "given in Python"),
        ({"kind": "mine.py:Mine"}, 'not "module:object"'),
        ({"kind": "no_such_module:Mine"}, "no module no_such_module"),
        ({"kind": "json:Mine"}, "json has no Mine"),
        ({"kind": "mine"}, "or your own as 'module:object'"),
    ],
)
def test_a_broken_contract_stops_the_run_before_any_work(scheme, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(tables(scheme), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_fixed_rate_is_told_which_k_has_room_for_its_pilots(tmp_path):
    with pytest.raises(InputError, match="k = 11 with its pilots"):
        run(tables(Linear(), link={"csi": "pilot"}), tmp_path)
    assert run(tables(Linear(), link={"csi": "pilot"}, sweep={"k": 11, "snr_db": 5}), tmp_path)


def test_a_late_breach_is_stopped_too(tmp_path):
    late = changed(lambda x: torch.where(torch.arange(len(x))[:, None] == 30, 2 * x, x))
    with pytest.raises(InputError, match="row 30's symbols have a mean power of 4"):
        run(tables(late), tmp_path)
    assert not (tmp_path / "results.csv").exists()


@pytest.mark.parametrize("unseeded", [0, 1e-3])
def test_side_information_outside_the_link_is_refused(unseeded, tmp_path):
    random = np.random.default_rng(0)

    def blurred(scores):
        return scores + unseeded * torch.tensor(random.normal(size=scores.shape))

    assert run(tables(changed(decode=blurred)), tmp_path / "honest")

    class Leaky(Linear):
        def encode(self, images, k):
            self.level = images.float().mean()
            return super().encode(images, k)

        def decode(self, reception):
            return blurred(super().decode(reception) * self.level)

    with pytest.raises(InputError, match="outside the link"):
        run(tables(Leaky()), tmp_path)


def test_a_decoder_gets_neither_lost_frames_nor_the_true_channels_power(sample):
    class Watcher(Linear):
        def decode(self, reception):
            self.seen = reception
            return super().decode(reception)

    own = Own(Watcher(), "w", Task((1, 28, 28), tuple("0123456789")))
    reception = open_link(csi="none").transmit(own.encode(sample.images[:6], 8), 5)
    delivered = torch.arange(6) % 3 > 0
    labels = own.decode(replace(reception, delivered=delivered)).labels
    assert torch.equal(labels >= 0, delivered)
    assert torch.equal(own.target.seen.symbols, reception.symbols[delivered])
    assert own.target.seen.signal_power.isnan().all()
    assert own.decode(replace(reception, delivered=delivered & False)).failed.all()


def test_networks_are_evaluated_and_left_as_they_were(tmp_path):
    network = Linear()
    network.head.eval()
    before = {name: value.clone() for name, value in network.state_dict().items()}

    class Wrapper:
        def encode(self, images, k):
            symbols = network.encode(images, k)
            images.zero_()
            return symbols

        def decode(self, reception):
            return network.decode(reception).numpy()

    schemes = Wrapper(), {"kind": "label", "model": "fashion-mnist"}
    whole, single = (run(tables(*schemes, batch_size=n), tmp_path / str(n)) for n in (40, 1))
    assert (predictions(whole) == predictions(single)).all()
    assert whole.rows[1].accuracy > 0.7
    assert (network.training, network.sender.training, network.head.training) == (True, True, False)
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())


@pytest.mark.parametrize("way", ["module", "slots", "cache", "comprehension", "unseen", "frozen"])
def test_networks_are_found_however_they_are_held(way, tmp_path):
    network = Linear()
    expected = run(tables(network), tmp_path / "plain")
    names = {"nets": ModuleType("nets"), "network": network, "functools": functools}
    names["nets"].network, names["hidden"] = network, iter(itertools.repeat(network)).__next__
    names["load"] = functools.cache(lambda: network)
    reach = {
        "module": "nets.network",
        "slots": "self.held",
        "cache": "load()",
        "comprehension": "[network for _ in 'a'][0]",
    }.get(way, "hidden()")
    source = f"""
class Mine:
    __slots__ = ["held"]
    framework = {"torch" if way in ("unseen", "frozen") else None!r}
    def encode(self, images, k):
        return {reach}.encode(images, k)
    def decode(self, reception):
        return {reach}.decode(reception)
"""
    exec(source, names := names | {"__name__": "theirs"})
    scheme = names["Mine"]()
    scheme.held = network if way == "slots" else None
    if way == "frozen":
        network.sender = torch.export.export(
            network.sender.eval(),
            (torch.ones(4, 1, 28, 28),),
            dynamic_shapes=[{0: torch.export.Dim.AUTO}],
        ).module()
    found = run(tables(scheme), tmp_path / "held")
    assert (predictions(found) == predictions(expected)).all()
    assert found.record.schemes["own Mine"].sha256 == expected.record.schemes["own Linear"].sha256
    assert network.head.training


def test_two_hosts_with_other_encoders_have_other_tags():
    def tag_of(scheme):
        plan = make_plan(load_experiment(tables(scheme, link={"kind": "software"})))
        return tag(plan, plan.record())

    assert tag_of(Linear()) == tag_of(changed()) != tag_of(changed(lambda x: x.flip(1)))


def test_the_seed_fixes_a_schemes_own_draws(tmp_path):
    noisy = changed(decode=lambda scores: torch.rand_like(scores))
    state = torch.get_rng_state()
    runs = [run(tables(noisy, seed=seed), tmp_path / str(n)) for n, seed in enumerate([0, 0, 1])]
    first, again, other = map(predictions, runs)
    assert (first == again).all()
    assert (first != other).mean() > 0.5
    assert torch.equal(state, torch.get_rng_state())


class Pixels:
    def encode(self, images, k):
        return torch.polar(torch.ones(()), images.flatten(1) / 255)

    def decode(self, reception):
        return equalise(reception)[0].angle().view(-1, 1, 28, 28).clamp(0, 1)


def test_pictures_are_judged_by_the_named_model(tmp_path):
    schemes = [{"kind": kind, "model": "fashion-mnist"} for kind in (Pixels, "label")]
    sweep = {"k": 784, "snr_db": [20, 80]}
    finished = run(tables(*schemes, link={"channel": "awgn"}, sweep=sweep), tmp_path)
    noisy, clean, _, label = finished.rows
    assert (clean.accuracy, clean.psnr_db) == (label.accuracy, float("inf"))
    assert 23 < noisy.psnr_db < 26  # the phase's variance is 0.005, less what clamping removes
    assert finished.record.schemes["own Pixels"].judge == "fashion-mnist"


class Brightness:
    """Class 0 is dark, and class 1 is bright."""

    def encode(self, images, k):
        signs = (images.float().mean((1, 2, 3)) - 128.5).sign()
        return signs[:, None].expand(-1, k).to(torch.complex64)

    def decode(self, reception):
        return (equalise(reception)[0].real.sum(1) > 0).long()


def test_classes_are_matched_by_name_whatever_other_models_call_them(tmp_path):
    for name, level in {"Bag": 0, "Trouser": 255}.items():  # the model has Trouser first
        (folder := tmp_path / "data/test" / name).mkdir(parents=True)
        for number in range(3):
            Image.new("L", (28, 28), level).save(folder / f"{number}.png")
    more = {"data": {"source": tmp_path / "data"}, "sweep": {"k": 8, "snr_db": 40}}
    scheme, other = Brightness(), {"kind": "label", "model": "fashion-mnist"}
    assert run(tables(scheme, **more), tmp_path / "alone").rows[0].accuracy == 1
    with pytest.raises(InputError, match="attribute `classes`"):
        run(tables(scheme, other, **more), tmp_path / "unsure")
    scheme.classes = ["bag", "trouser"]
    assert run(tables(scheme, other, **more), tmp_path / "both").rows[0].accuracy == 1
    scheme.classes = ["bag", "hat"]
    with pytest.raises(InputError, match="do not have 'Trouser'"):
        run(tables(scheme, other, **more), tmp_path / "lacking")


def test_numbered_folders_are_matched_by_name_too(tmp_path):
    for name, level in {"2": 255, "10": 0}.items():
        (folder := tmp_path / "data/test" / name).mkdir(parents=True)
        Image.new("L", (8, 8), level).save(folder / "a.png")
    scheme, more = (
        Brightness(),
        {"data": {"source": tmp_path / "data"}, "link": {"channel": "awgn"}},
    )
    with pytest.raises(InputError, match="'2' in this run but '10' in alphabetical order"):
        run(tables(scheme, **more), tmp_path / "unsure")
    ways = ["10", "2"], np.array([10, 2]), {"2": 1, "10": 0}, {1: "2", 0: "10"}
    ways += {0: "10", 1: "2"}.values(), {"10": 0, "2": 1}.keys()
    for number, scheme.classes in enumerate(ways):
        assert run(tables(scheme, **more), tmp_path / str(number)).rows[0].accuracy == 1


def test_a_class_is_not_taken_for_its_neighbour_in_another_case():
    assert run_labels(("A", "a", "B", "t shirt"), ("a", "T-shirt")) == [2, 0, 4, 1]


def test_a_layer_without_weights_stays_in_evaluation_and_a_sparse_one_is_hashed(sample):
    hidden = itertools.repeat(nn.Dropout(0.5)).__next__
    scheme = changed(decode=lambda scores: hidden()(scores))
    scheme.register_buffer("graph", torch.eye(3).to_sparse())
    own = Own(scheme, "s", Task((1, 28, 28), tuple("0123456789")))
    reception = open_link().transmit(own.encode(sample.images[:20], 8), 5)
    assert all(own.read(reception)[0].all() for _ in range(2))
    assert own.networks.sha256() != Own(Linear(), "s", own.task).networks.sha256()


def test_masks_are_read_as_scores_or_as_classes():
    truth = torch.arange(2 * 4 * 5).view(2, 4, 5) % 3
    reception = open_link().transmit(torch.ones(2, 1, dtype=torch.complex64), 5)
    scores = nn.functional.one_hot(truth).movedim(-1, 1).float()
    for answer in (truth, scores, Decoded(torch.zeros(2, dtype=int), masks=truth.byte())):
        scheme = Brightness()
        scheme.decode = lambda reception, answer=answer: answer
        decoded = Own(scheme, "s", Task((3, 4, 5), tuple("abc"), segments=True)).decode(reception)
        assert torch.equal(decoded.masks, truth.byte())
        assert not decoded.failed.any()


def test_a_module_beside_the_file_runs_here_in_workers_and_from_the_resolved_file(project, semlink):
    assert semlink("run", project / "e.toml", "--out", "one")[0] == 0
    one = open_run("one")
    assert (one.rows[0].scheme, one.rows[0].teacher) == ("mine:Mine", None)
    two = run(load_experiment("one/experiment.toml", ["batch_size=20"]), "two", workers=2)
    assert (predictions(one) == predictions(two)).all()
    with pytest.raises(InputError, match="module:object"):
        run(tables(Linear()), "live", workers=2)


def test_a_worker_with_other_weights_is_refused(project):
    (project / "mine.py").write_text(MODULE.format(seed="__import__('os').getpid()"))
    with pytest.raises(InputError, match="is not this host's"):
        run(load_experiment(project / "e.toml", ["batch_size=20"]), "out", workers=2)


def test_a_namesake_that_is_already_imported_is_not_run_in_its_place(project, tmp_path):
    run(project / "e.toml", "first")
    (tmp_path / "mine.py").write_text(MODULE.format(seed=1))
    with pytest.raises(InputError, match="already in use"):
        run(tables({"kind": "mine:Mine"}), "second")


def test_a_users_own_error_keeps_its_traceback(tmp_path):
    with pytest.raises(ZeroDivisionError) as error:
        run(tables(changed(lambda x: 1 / 0)), tmp_path)
    assert error.value.__notes__ == [
        "In scheme Changed, encode for 8 symbols. By [data], the images' (C, H, W) is (1, 28, 28)."
    ]


def test_an_unfinished_run_does_not_resume_with_another_decoder(project):
    def interrupt(task, done, total, note=""):
        if done:
            raise KeyboardInterrupt

    experiment = load_experiment(
        project / "e.toml", ["batch_size=10", "scheme.0.kind=mine:Unequalised"]
    )
    with pytest.raises(KeyboardInterrupt):
        run(experiment, "out", progress=interrupt)
    module = sys.modules["mine"]
    module.Unequalised, kept = module.Equalised, module.Unequalised
    with pytest.raises(InputError, match="unfinished run with other"):
        run(experiment, "out")
    module.Unequalised = kept
    assert run(experiment, "out").rows[0].images == 40


def test_a_replay_runs_only_what_is_named_and_only_the_recorded_encoder(project, semlink):
    radio = ["link.kind=software", "link.record=true"]
    live = run(load_experiment(project / "e.toml", radio), "live")
    del sys.modules["mine"]
    status, _, errors = semlink("replay", "live")
    assert (status, "mine" in sys.modules) == (2, False)
    assert "add --set scheme.0.kind=mine:Mine" in errors

    words = ["--set", "scheme.0.kind=mine:Mine", "--set", f"scheme.0.folder={project}"]
    assert semlink("replay", "live", "--out", "again", *words)[0] == 0
    assert (predictions(open_run("again")) == predictions(live)).all()
    contrary = replay("live", "other", own=[sys.modules["mine"].Contrary()])
    assert (predictions(contrary) != predictions(live)).all()
    with pytest.raises(InputError, match="did not send this capture"):
        replay("live", "wrong", own=["mine:Reversed"])
    with pytest.raises(InputError, match="recorded as own"):
        replay("live", "swapped", ["scheme.0.kind=label", "scheme.0.model=fashion-mnist"])


def test_a_trace_and_a_radio_are_compared_with_the_simulation(tmp_path):
    scheme = Linear()
    radio = run(tables(scheme, link={"kind": "software"}), tmp_path / "radio")
    sweep = {"k": 8, "snr_db": [0, 10]}
    simulated = run(tables(scheme, link={"channel": "awgn"}, sweep=sweep), tmp_path / "simulated")
    assert [gap.simulated is not None for gap in gaps(radio, simulated)] == [True]
    blind = changed(decode=lambda scores: scores.flip(1))  # the same weights
    for name, others in enumerate([[blind], [{"kind": blind, "name": "Linear"}], [blind, scheme]]):
        two = run(tables(*others, link={"channel": "awgn"}, sweep=sweep), tmp_path / str(name))
        assert gaps(radio, two) == (gaps(radio, simulated) if scheme in others else [])
    nn.init.zeros_(scheme.head.bias)
    other = run(tables(scheme, link={"channel": "awgn"}, sweep=sweep), tmp_path / "other")
    assert not gaps(radio, other)
    faded = run(tables(scheme), tmp_path / "faded")
    assert list(gap_tables([radio, other, simulated], "abc")) == ["a against c"]
    assert gap_tables([radio, faded], "ab") == {
        "a against b": "channel is awgn on the radios, but rayleigh in the simulation"
    }


def test_data_without_names_needs_no_model(tmp_path):
    data = load_split("fashion-mnist-sample", "test", 40)
    np.savez(tmp_path / "d.npz", x_test=data.images[:, 0], y_test=data.labels % 7)
    finished = run(tables(Linear(), data={"source": tmp_path / "d.npz"}), tmp_path / "out")
    assert json.loads((tmp_path / "out/run.json").read_text())["classes"] == list("0123456")
    assert finished.rows[0].accuracy == (predictions(finished).ravel() == data.labels % 7).mean()

import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import sigmf
import torch

from semlink.captures import Capture, TraceLink
from semlink.phy import InputError, TraceSettings, unit_power
from semlink.semantic import ScGir, open_model
from semlink.testbed import load_experiment, replay, run, train
from semlink.testbed.catalogue import EXAMPLE_CAPTURE

pytestmark = pytest.mark.usefixtures("no_report")

RECORDED = ["link.kind=software", "link.record=true", "data.limit=600"]
RECORDED += ["sweep={ k = 64, snr_db = [-8, 10] }", "scheme.1.pairs=['4qam 1/2', '16qam 1/2']"]
ALONE = "scheme=[{ kind = 'scgir', model = 'fashion-mnist' }]"
TUNING = """
[data]
source = "data.npz"
validation = 100
[encoder]
model = "fashion-mnist"
[coder]
model = "fashion-mnist"
epochs = 1
batch_size = 64
copies = 0
k = [8, 64]
snr_db = [-8, 10]
learning_rate = 1e-4
"""


def experiment(*settings):
    return load_experiment(None, [*RECORDED, *settings])


def labels(finished):
    return np.load(finished.folder / "predictions.npz")["labels"]


def scores(finished):
    return [row.model_dump(exclude={"psnr_db", "psnr_mean_db"}) for row in finished.rows]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return run(experiment(), tmp_path_factory.mktemp("live"))


@pytest.fixture
def copy(live, tmp_path):
    """The capture's metadata file, in a copy of its folder."""
    return shutil.copytree(live.folder / "captures", tmp_path / "copy") / "capture.sigmf-meta"


@pytest.fixture
def tune(sample, tmp_path):
    x, y = sample.images[1500:, 0].numpy(), sample.labels[1500:].numpy()
    classes = open_model("fashion-mnist").card.classes
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, classes=classes)
    (tmp_path / "tune.toml").write_text(TUNING)
    return lambda name, *changes: train(
        tmp_path / "tune.toml", [f"out={tmp_path / name}", *changes]
    )


def edit(path, change):
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def test_replay_gives_the_live_predictions_with_no_data_and_no_bundled_model(
    live, tmp_path, monkeypatch
):
    monkeypatch.setattr("semlink.semantic.card.BUNDLED", tmp_path)
    monkeypatch.setattr("semlink.testbed.plan.load_data", None)
    replayed = replay(live.folder, tmp_path / "again")
    assert np.array_equal(labels(replayed), labels(live))
    assert (scores(replayed), replayed.record.notes) == (scores(live), live.record.notes)
    assert 0 < live.rows[3].delivered < 600 - live.rows[3].lost_too_large


def test_the_files_are_valid_sigmf_and_hold_what_was_sent(live, sample):
    captured, sent = (sigmf.fromfile(live.folder / "captures" / n) for n in ("capture", "sent"))
    captured.validate()
    sent.validate()
    fields, note = captured.get_global_info(), captured.get_annotations()[0]
    assert (fields["semlink:emulated"], len(captured.get_annotations())) == (True, 12)
    assert fields["semlink:run"]["labels"] == sample.labels[:600].tolist()
    symbols = ScGir(open_model("fashion-mnist")).encode(sample.images[:512], 64).numpy()
    stored = sent.read_samples(note["semlink:sent_start"], 512 * 64).reshape(512, 64)
    assert np.allclose(np.abs(stored / symbols).std(1), 0, atol=1e-4)  # times the image's gain
    with Capture.open(live.folder) as capture:
        ours = capture.samples(next(iter(capture.notes.values())))
    assert np.array_equal(ours, captured.read_samples(0, note["core:sample_count"]))


@pytest.mark.parametrize("form", ["cf32", "gztar", "zip", "sigmf's archive"])
def test_a_capture_that_another_tool_converted_replays_alike(
    live, copy, tmp_path, form, monkeypatch
):
    path = tmp_path / "packed.sigmf"
    if form == "cf32":
        path, data = copy, copy.with_suffix(".sigmf-data")
        (np.fromfile(data, "<i2") / 32767).astype("<f4").tofile(data)
        edit(copy, lambda metadata: metadata["global"].update({"core:datatype": "cf32_le"}))
    elif form in ("gztar", "zip"):
        path = shutil.make_archive(tmp_path / "packed", form, tmp_path, "copy")
        monkeypatch.setattr("semlink.semantic.card.BUNDLED", tmp_path)
    else:
        sigmf.fromfile(copy).archive(path)
    replayed = replay(path, tmp_path / "again")
    assert (scores(replayed), replayed.record.notes) == (scores(live), live.record.notes)


def test_noise_sweeps_the_snr_down_and_never_up(live, tmp_path):
    rows = replay(live.folder, tmp_path, ["sweep.snr_db=[-20, 0, 10]"]).rows
    shift_db = live.rows[1].measured_snr_db - 10
    assert [row.measured_snr_db - shift_db for row in rows[:3]] == pytest.approx(
        [-20, 0, 10], abs=0.3
    )
    assert rows[0].accuracy < rows[1].accuracy <= rows[2].accuracy == live.rows[1].accuracy
    with pytest.raises(InputError, match="noise can be added but not taken away"):
        replay(live.folder, tmp_path / "up", ["sweep.snr_db=11"])


def test_the_receivers_settings_can_change_and_the_senders_cannot(live, tmp_path):
    deaf = replay(live.folder, tmp_path / "a", ["link.max_offset_ppm=1"])
    assert {row.frames_lost for row in deaf.rows} == {2}
    for setting in ("seed=1", "sweep.k=8", "link.channel=awgn", "link.csi=pilot"):
        with pytest.raises(InputError, match=f"--set {setting.split('=')[0]}"):
            replay(live.folder, tmp_path / "b", [setting])


def test_a_new_head_is_taken_and_another_sender_refused(live, tune, tmp_path):
    head = tune("head", "coder.keep_sender=true", "coder.learning_rate=1e-3")
    replayed = replay(live.folder, tmp_path / "a", [f"scheme.0.model={head.folder}"])
    assert 0.5 < (labels(replayed)[:, 0, 0, 1] == labels(live)[:, 0, 0, 1]).mean() < 1
    with pytest.raises(InputError, match="other did not send this capture: its channel coder"):
        replay(live.folder, tmp_path / "b", [f"scheme.0.model={tune('other').folder}"])


@pytest.mark.parametrize("damage", ["cut off", "altered", "wrongly annotated"])
def test_damage_is_named_and_the_rest_is_used(live, copy, tmp_path, damage):
    data = copy.with_suffix(".sigmf-data")
    content = bytearray(data.read_bytes())
    if damage == "cut off":
        del content[-1001:]
    elif damage == "altered":
        content[-999] ^= 1
    else:
        edit(copy, lambda metadata: metadata["annotations"][-1].update({"semlink:k": "x"}))
    data.write_bytes(content)
    replayed = replay(copy, tmp_path / "again")
    assert f"1 frames are {damage}" in replayed.record.notes[0]
    assert (scores(replayed)[:3], replayed.rows[3].images) == (scores(live)[:3], 512)
    assert np.array_equal(labels(replayed)[:512], labels(live)[:512])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields["semlink:run"]["labels"].reverse(), "has been altered"),
        (lambda fields: fields.update({"semlink:emulated": False}), "has been altered"),
        (lambda fields: fields.update({"semlink:format": 2}), "later semlink"),
        (lambda fields: fields.pop("semlink:format"), "not recorded by semlink"),
    ],
)
def test_altered_metadata_is_refused(copy, tmp_path, change, message):
    edit(copy, lambda metadata: change(metadata["global"]))
    with pytest.raises(InputError, match=message):
        replay(copy, tmp_path / "again")


def test_a_copied_card_cannot_reach_outside_the_capture(copy, tmp_path):
    outside = str(open_model("fashion-mnist").folder / "coder.safetensors")
    edit(next(copy.parent.glob("models/0/*/card.json")), lambda c: c["coder"].update(file=outside))
    with pytest.raises(InputError, match="lies outside"):
        replay(copy, tmp_path / "again")


def test_a_capture_is_never_overwritten_by_what_reads_it(live, tmp_path):
    folder = shutil.copytree(live.folder, tmp_path / "run")
    trace = f"link={{ kind = 'trace', capture = '{folder}' }}"
    with pytest.raises(InputError, match="would delete"):
        replay(folder, folder, overwrite=True)
    with pytest.raises(InputError, match="would delete"):
        run(experiment(trace), folder, overwrite=True)
    assert scores(replay(folder, tmp_path / "again")) == scores(live)


def test_a_full_disk_keeps_the_journal_and_an_archive_of_that_replays(live, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    def fill(task, done, total, note):
        if "0 of 4 frames" in note:  # both of SC-GIR's points, and one of the baseline's two pairs
            patch.setattr("os.fsync", full)
            patch.setattr("semlink.captures.recorder._append", full)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        run(experiment(), tmp_path / "run", progress=fill)
    packed = shutil.make_archive(tmp_path / "packed", "tar", tmp_path / "run/captures")
    replayed = replay(packed, tmp_path / "again")
    assert [(row.scheme, row.images) for row in replayed.rows] == [("scgir", 512)] * 2
    assert np.array_equal(labels(replayed)[:512, 0], labels(live)[:512, 0])


def test_a_resumed_run_replays_as_it_was_scored(tmp_path):
    def stop(task, done, total, note):
        if "0 of 5 frames" in note:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(experiment(), tmp_path / "run", progress=stop)
    partial = replay(tmp_path / "run", tmp_path / "partial")
    assert "stopped early" in partial.record.notes[0]
    resumed = run(experiment(), tmp_path / "run")
    assert scores(replay(tmp_path / "run", tmp_path / "again")) == scores(resumed)


LONG = [*RECORDED, ALONE, "data.limit=64", f"sweep.snr_db={list(range(-45, -5))}"]
RECORDER = """
import os, resource, sys
from semlink.testbed import load_experiment, run
from semlink.testbed import completion

completion.write_report = lambda *_: None
experiment = load_experiment(None, sys.argv[1:])
run(experiment, "whole")
for name in sys.stdin:
    if not os.fork():
        def tell(task, done, total, note):
            print(os.getpid(), note.split(";")[-1], flush=True)
            if "full" in name:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_001,) * 2)
        try:
            run(experiment, name.strip(), progress=tell)
        except OSError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    print("ended", flush=True)
"""


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    """A process that records the same run in a child for each folder named to it."""
    folder, pipes = tmp_path_factory.mktemp("recorder"), subprocess.PIPE
    command, single = [sys.executable, "-c", RECORDER, *LONG], {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, cwd=folder, stdin=pipes, stdout=pipes, text=True, env=os.environ | single
    ) as process:

        def start(name):
            print(name, file=process.stdin, flush=True)
            return iter(process.stdout.readline, "ended\n")

        yield folder, start


def assert_replays(folder, name, frames):
    replayed = labels(replay(folder / name, folder / f"{name}-again"))[:, 0, 0]
    whole = np.load(folder / "whole/predictions.npz")["labels"][:, 0, 0]
    written = (replayed[0] != -2).sum()
    assert written >= frames
    assert np.array_equal(replayed[:, :written], whole[:, :written])
    return written


def test_every_written_frame_replays_after_a_kill_at_20_random_moments(recorder):
    (folder, start), random, written = recorder, np.random.default_rng(0), set()
    for trial in range(20):
        lines, frames = start(f"killed{trial}"), random.integers(1, 25)
        pid = next(int(line.split()[0]) for line in lines if f"of {frames} frames" in line)
        time.sleep(random.uniform(0, 0.02))
        os.kill(pid, 9)
        written.add(assert_replays(folder, f"killed{trial}", frames + len(list(lines))))
    assert len(written) > 5


def test_every_written_frame_replays_after_the_disk_fills(recorder):
    folder, start = recorder
    *told, error = start("full")
    assert "cannot write" in error
    assert assert_replays(folder, "full", len(told) - 1) == len(told) - 1 > 20


def test_the_bundled_capture_replays_at_once_and_says_it_is_emulated(semlink):
    status, output, _ = semlink("replay")
    assert (status, "replayed from emulated radios" in output, "Note:" in output) == (
        0,
        True,
        False,
    )
    summary = json.loads(semlink("inspect", EXAMPLE_CAPTURE, "--json")[1])
    assert summary["annotations"] <= len(summary["bursts"]) <= 2 * summary["annotations"]
    assert [b["cfo_hz"] for b in summary["bursts"]] == pytest.approx(
        [122e3] * len(summary["bursts"]), abs=500
    )


def test_markup_in_a_capture_stays_text(tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(
        "semlink.phy.radio.software.SoftwareRadio.describe", lambda _: {"<b>": "<script>"}
    )
    run(experiment("data.limit=8", "name='<i>'"), tmp_path / "run")
    page = (replay(tmp_path / "run", tmp_path / "again").folder / "report.html").read_text()
    assert not any(tag in page for tag in ("<b>", "<i>", "<script>"))
    assert "&lt;script&gt;" in page


ECHOES = "link.impairments.echoes=[[2.5, -2], [7, -5]]"


def test_a_scheme_that_was_not_recorded_scores_on_a_trace_as_on_its_radio(tmp_path):
    common = [ECHOES, "link.channel=awgn", "data.limit=2000", "sweep.snr_db=[0, 8]"]
    bpg = "scheme=[{ kind = 'bpg', model = 'fashion-mnist', pairs = ['4qam 1/2'] }]"
    made = run(experiment(*common, bpg, "sweep.k=8"), tmp_path / "made")
    common += [ALONE, f"sweep.k={[*range(4, 12), 100]}"]
    radio = run(experiment(*common), tmp_path / "radio")
    trace = f"link={{ kind = 'trace', capture = '{made.folder}' }}"
    traced = run(experiment(*common, trace), tmp_path / "trace")
    assert (traced.rows[0].link, traced.rows[0].radio) == ("trace", "emulated")
    # One point's two draws differ by up to a point by chance alone, so nine rates are averaged.
    for snr in (0, 1):
        both = [
            [(row.accuracy, row.measured_snr_db) for row in r.rows[snr::2]] for r in (traced, radio)
        ]
        accuracy, snr_db = np.subtract(*both).mean(0)
        assert (abs(accuracy) < 0.01, abs(snr_db) < 0.3) == (True, True)


def test_a_trace_keeps_losses_passes_gradients_and_trains_on_other_frames(tmp_path):
    lossy = ["link.impairments.drop_probability=0.6", ECHOES, "link.channel=awgn", ALONE]
    lossy += ["data.limit=30", f"sweep={{ k = {list(range(1, 41))}, snr_db = 10 }}"]
    made = run(experiment(*lossy), tmp_path)
    reals = torch.randn(4000, 16, dtype=torch.complex64, requires_grad=True)
    gains = []
    for first, part in enumerate(("test", "train")):
        heard = TraceLink(TraceSettings(capture=str(tmp_path)), part=part).transmit(
            sent := unit_power(reals), 4
        )
        lost = np.mean([row.frames_lost for row in made.rows[first::2]])
        assert 0 < lost == pytest.approx(1 - heard.delivered.numpy().mean(), abs=0.03)
        noise = (heard.symbols - heard.channel * sent)[heard.delivered].detach()
        assert -10 * noise.abs().square().mean().log10() == pytest.approx(4, abs=0.2)
        gains.append(set(heard.channel[heard.delivered].ravel().tolist()))
    heard.symbols.abs().sum().backward()
    assert (reals.grad[heard.delivered] != 0).all()
    assert not gains[0] & gains[1]


def test_a_trace_goes_by_the_snr_that_was_measured(tmp_path):
    weak = [ALONE, "link.channel=awgn", "link.max_tx_gain_db=-50", "sweep.snr_db=20"]
    made = run(experiment(*weak), tmp_path / "made").rows[0]
    trace = f"link={{ kind = 'trace', capture = '{tmp_path / 'made'}' }}"
    traced = run(experiment(ALONE, trace, "sweep.snr_db=[7, 20]"), tmp_path / "trace")
    measured = [row.measured_snr_db for row in traced.rows]
    assert measured == pytest.approx([7, made.measured_snr_db], abs=0.3)
    assert "where 20 dB was asked for" in traced.record.notes[0]


def test_a_coder_is_fine_tuned_on_a_trace(live, tune):
    link = f"coder.links=[{{ kind = 'trace', capture = '{live.folder}' }}]"
    tuned, start = tune("tuned", link), open_model("fashion-mnist")
    assert tuned.sender_sha256() != start.sender_sha256()
    assert tuned.card.coder.history[-1]["accuracy_k64"] > 0.7
    with Capture.open(live.folder) as capture:
        assert tuned.card.coder.recipe["links"][0]["sha256"] == capture.sha256
    with pytest.raises(InputError, match="above the highest SNR"):
        tune("louder", link, "coder.snr_db=[0, 20]")

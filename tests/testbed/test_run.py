import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from semlink.phy import InputError
from semlink.semantic import open_model
from semlink.testbed import load_experiment, open_run, run

SMALL = ["data.limit=70", "sweep.k=[8, 78]", "sweep.snr_db=[0, 20]"]
SMALL += ["scheme.1.pairs=['qpsk 1/2', '16qam 2/3']"]


def small(*changes):
    return load_experiment(None, [*SMALL, *changes])


def options(*changes):
    return [word for setting in (*SMALL, *changes) for word in ("--set", setting)]


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(small(), tmp_path_factory.mktemp("run"))


def test_results_follow_from_the_predictions(finished, sample):
    rows, stored = (
        table(finished.folder / "results.csv"),
        np.load(finished.folder / "predictions.npz"),
    )
    points = [(row["scheme"], row["k"], row["snr_db"]) for row in rows]
    assert points == [
        (scheme, k, snr)
        for scheme in ("scgir", "bpg best")
        for k in ("8", "78")
        for snr in ("0.0", "20.0")
    ]
    for row, labels in zip(rows, stored["labels"].reshape(70, -1).T, strict=True):
        assert float(row["accuracy"]) == pytest.approx(
            (labels == sample.labels[:70].numpy()).mean(), abs=1e-6
        )
        assert int(row["delivered"]) == (labels >= 0).sum()
        assert (
            sum(int(row[key]) for key in ("delivered", "lost_too_large", "lost_in_channel")) == 70
        )
        assert float(row["accuracy_low"]) <= float(row["accuracy"]) < float(row["accuracy_high"])
        assert float(row["measured_snr_db"]) == pytest.approx(float(row["snr_db"]), abs=1.5)
        assert float(row["airtime_s"]) == pytest.approx(70 * int(row["k"]) / 1e6)
    assert [row["lost_too_large"] for row in rows[4:]] == ["70", "70", "0", "0"]
    assert int(rows[6]["lost_in_channel"]) > int(rows[7]["lost_in_channel"])
    assert (rows[0]["coder"], rows[0]["teacher"], rows[0]["csi"]) == ("labelled", "none", "perfect")


def test_schemes_meet_the_same_fading_and_noise(finished):
    measured = [row.measured_snr_db for row in finished.rows]
    assert measured[:4] == measured[4:]


def test_the_best_pair_is_the_best_and_scores_as_it_does_alone(finished, tmp_path, no_report):
    tried = table(finished.folder / "pairs.csv")
    for row, both in zip(finished.rows[4:], zip(tried[::2], tried[1::2], strict=True), strict=True):
        assert row.accuracy == max(float(one["accuracy"]) for one in both)
    alone = "{ kind = 'bpg', model = 'fashion-mnist', modulation = '16-QAM', code_rate = '2/3' }"
    rows = run(small(f"scheme=[{alone}]"), tmp_path).rows
    assert rows[0].scheme == "bpg 16qam 2/3"
    assert [row.accuracy for row in rows] == [float(row["accuracy"]) for row in tried[1::2]]


@pytest.mark.parametrize("link", ["channel='rayleigh'", "channel='tdl-b', csi='pilot'"])
def test_a_seed_fixes_results_at_any_batch_size(tmp_path, no_report, link):
    files = []
    for size in (1, 9, 64, 500):
        folder = run(small(f"batch_size={size}", f"link={{{link}}}"), tmp_path / str(size)).folder
        labels = np.load(folder / "predictions.npz")["labels"].tobytes()
        files.append(
            (labels, *((folder / name).read_text() for name in ("results.csv", "pairs.csv")))
        )
    assert len(set(files)) == 1


def test_other_points_change_nothing_and_another_seed_does(finished, tmp_path, no_report):
    rows = run(small("sweep.k=[200, 78]", "sweep.snr_db=[7, 0]"), tmp_path / "a").rows
    assert [rows[0], rows[4]] == [finished.rows[2], finished.rows[6]]
    assert run(small("seed=1"), tmp_path / "b").rows != finished.rows


def test_an_interrupted_run_resumes(finished, tmp_path, no_report):
    def stop(task, done, total, note=""):
        if done > 45:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(small("batch_size=20"), tmp_path, progress=stop)
    with pytest.raises(InputError, match="is unfinished"):
        open_run(tmp_path)
    with pytest.raises(InputError, match="unfinished run with other settings"):
        run(small("seed=1"), tmp_path)
    (tmp_path / "unfinished-batches/20.npz").write_bytes(b"damaged")
    seen = []
    resumed = run(small("batch_size=7"), tmp_path, progress=lambda _, done, *__: seen.append(done))
    assert seen[0] == 20
    assert resumed.rows == finished.rows
    assert all(
        np.array_equal(resumed.samples[key], finished.samples[key])
        for key in ("labels", "pictures")
    )


def test_a_finished_run_is_overwritten_only_when_asked(semlink, no_report):
    status, output, _ = semlink("run", *options())
    assert status == 0
    assert "70 too large for k" in output
    first = Path("runs/demo")
    (first / "notes.txt").write_text("mine")
    before = contents(first)
    status, _, errors = semlink("run", "--out", first, *options("seed=1"))
    assert (status, "holds a finished run" in errors) == (2, True)
    assert semlink("run", *options("seed=1"))[0] == 0
    assert contents(first) == before
    assert semlink("run", "--out", first, "--overwrite", *options("seed=1"))[0] == 0
    assert open_run(first).rows == open_run("runs/demo-2").rows
    assert (first / "notes.txt").read_text() == "mine"


def test_runs_that_start_together_never_share_a_folder(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    others = []

    def start_another(*_):
        if not others:
            others.append(run(small()).folder)
            with pytest.raises(InputError, match="in use by another command"):
                run(small(), "runs/demo", overwrite=True)

    assert [run(small(), progress=start_another).folder.name, others[0].name] == ["demo", "demo-2"]


def test_someone_elses_results_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"already has a results\.csv"):
        run(small(), tmp_path)


def test_the_stored_experiment_runs_again(finished, tmp_path, no_report):
    assert run(finished.folder / "experiment.toml", tmp_path).rows == finished.rows
    record = json.loads((finished.folder / "run.json").read_text())
    assert (
        record["schemes"]["scgir"]["sha256"]["coder"]
        == open_model("fashion-mnist").card.coder.sha256
    )
    assert "sionna-no-rt" in record["versions"]


def test_the_report_stands_alone_and_its_figures_suit_a_paper(finished):
    page = (finished.folder / "report.html").read_text()
    assert [link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:"] * 6
    assert "too large for k" in page
    for name in ("accuracy-vs-snr", "accuracy-vs-k", "delivery", "constellations", "samples"):
        with Image.open(finished.folder / f"figures/{name}.png") as figure:
            assert round(figure.info["dpi"][0]) == 300
        pdf = (finished.folder / f"figures/{name}.pdf").read_bytes()
        assert (pdf[:4], b"/Type3" in pdf) == (b"%PDF", False)


def test_users_text_stays_text(finished, tmp_path, semlink):
    shutil.copytree(open_model("fashion-mnist").folder, "=1+1")
    name = "<script>$\\x$[red]"
    settings = options("scheme.0.model==1+1", f"scheme.0.name='{name}'", "name='<i>'")
    status, output, _ = semlink("run", "--out", "a", *settings)
    assert (status, name in output) == (0, True)
    assert table(tmp_path / "a/results.csv")[0]["model"] == "'=1+1"
    assert open_run("a").rows[0].model == "=1+1"
    assert semlink("report", "a", finished.folder)[0] == 0
    for page in (Path("a/report.html").read_text(), Path("report/report.html").read_text()):
        assert ("<script>" in page, "<i>" in page, "&lt;script&gt;" in page) == (False, False, True)
    assert semlink("report", "a")[0] == 2


def test_the_bundled_model_beats_the_papers_figure_and_never_loses_by_more_k_or_snr(
    tmp_path, no_report
):
    settings = ["data.limit=2000", "scheme=[{ kind = 'scgir', model = 'fashion-mnist' }]"]
    settings += ["sweep={ k = [2, 3, 8, 31, 65, 78, 200, 470], snr_db = [-10, 0, 5, 15, 40] }"]
    rows = run(load_experiment(None, settings), tmp_path).rows
    assert next(row for row in rows if (row.k, row.snr_db) == (78, 5)).accuracy >= 0.865
    for row in rows:
        better = [other for other in rows if other.k >= row.k and other.snr_db >= row.snr_db]
        assert min(other.accuracy for other in better) >= row.accuracy_low

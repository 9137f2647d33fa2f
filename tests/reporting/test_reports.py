import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from rich.cells import cell_len
from support import ROOT, SMALL_DEMO_FLAGS, normalise_whitespace, run_cli, run_cli_json, write_file, write_frames

from benchmarks.datasets import synthetic_ml20m
from recsys_core.config.loading import read_config
from recsys_core.datasets.presets import PRESETS, DatasetPreset
from recsys_core.datasets.sources import SYNTHETIC_MARKER_FILE
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.renderers import latex
from recsys_core.studies.plan import StudyPlan, apply_variant_to_pair
from recsys_core.studies.sui import audit

HOSTILE_TEXTS = [
    "<script>alert(1)</script>",
    r"\input{x} & 50% $a_b$ #1 ~^",
    "=1+1",
    "a|b *c* [d](e)",
    "\x1b[2J",
    "日本語",
]
TABLE = ReportTable("t", HOSTILE_TEXTS[1], ["Text"], [[text] for text in HOSTILE_TEXTS], HOSTILE_TEXTS)


def get_latest_run_directory():
    return max(Path("results").iterdir(), key=lambda path: path.stat().st_mtime_ns)


def test_the_papers_report_has_a_summary_then_tables_figures_verdicts_and_provenance():
    lines = run_cli(f"reproduce paper {SMALL_DEMO_FLAGS} --draws 4 --epochs 5 --repeats 2").stdout.splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    page = (get_latest_run_directory() / "report.html").read_text()
    parts = "Of 8 claims", "Summary", "Table 1.", "Table 2.", "Table 3.", "Figure 1.", "Figure 2."
    parts += "Do the claims hold? (as printed)", "Do the claims hold? (held-out omega)", "Each claim"
    parts += "under other readings", "Provenance"
    assert sorted(parts, key=page.index) == list(parts)
    assert (get_latest_run_directory() / "table2.tex").read_text().count(r"\begin{table}") == 1
    curves = pd.read_csv(get_latest_run_directory() / "figure2-rows.csv")
    assert list(curves[curves.profile == "norm"].status) == ["ok"] * 28
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert all((get_latest_run_directory() / name).stat().st_size > 9000 for name in ("figure1.pdf", "figure2.png"))


@pytest.fixture
def official(monkeypatch):
    """A small set under another name, and the paper's study with that set's counts in place of ML-20M's."""
    synthetic_ml20m.write_ml20m(Path("renamed"), shrink=100)
    Path("renamed", SYNTHETIC_MARKER_FILE).unlink()
    original = run_cli_json("preprocess --dataset renamed --data-dir elsewhere")[0]
    counts = original["ratings"], original["users"]
    monkeypatch.setitem(PRESETS, "ml-20m", DatasetPreset(*counts, PRESETS["ml-20m"].cleaning))
    study = (ROOT / "configs/paper.yaml").read_text().replace("20000263, 138493", "{}, {}".format(*counts))
    return write_file("paper.yaml", study.replace("features: 1128", "features: 11"))


@pytest.mark.parametrize(
    "data", ["--dataset renamed", "--ratings renamed/ratings.csv --features renamed/genome-scores.csv --min-ratings 20"]
)
def test_the_papers_data_is_identified_by_its_content_before_any_fit(official, data):
    notes = run_cli(f"reproduce {official} {data} --dry-run").stderr
    assert "Cleaning dropped" in notes
    assert "40 of 40 published values will be scored" in notes
    assert "the paper has 19,793,342 ratings" in notes


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--min-ratings 3", "--min-ratings differs"),
        ("--dataset-features genres", "11 features"),
        ("--epochs 2", "36 of"),
    ],
)
def test_unscored_values_are_announced_before_any_fit(official, change, words):
    assert words in run_cli(f"reproduce {official} --dataset renamed {change} --dry-run").stderr


def test_every_published_cell_is_scored_and_diverged_ones_are_named(official):
    text = run_cli(f"reproduce {official} --dataset renamed --draws 4 --repeats 1").stdout
    assert normalise_whitespace(text).count("of 40 published values match") == 2
    assert "19,793,342" in (get_latest_run_directory() / "table1.md").read_text()
    cells = pd.read_csv(get_latest_run_directory() / "published.csv")
    assert set(cells[cells.gap.isna()].verdict) == {"diverged"}


def test_the_audit_measures_its_distance_from_the_published_values(official, monkeypatch):
    monkeypatch.setattr(audit, "read_config", lambda name: read_config(official))
    write_file("rivals.yaml", "models: [{model: svd, epochs: 2}]")
    assert "Nearest to the published values" in run_cli("audit --dataset renamed -c rivals.yaml").stdout


@pytest.mark.usefixtures("disable_plots")
def test_a_claim_that_the_data_cannot_test_is_not_called_unclear():
    text = normalise_whitespace(
        run_cli(f"reproduce paper {SMALL_DEMO_FLAGS} --demo-features 0 --draws 4 --epochs 2 --repeats 1").stdout
    )
    claims = pd.read_csv(get_latest_run_directory() / "claims.csv")
    assert list(claims.verdict == "not tested") == [True, True, True, False, True, True, True, True]
    assert claims.comparisons[0] == "12 not run"
    assert (get_latest_run_directory() / "claims.md").read_text().count("Not run. s_ui needs item features") == 1
    assert "7 are not tested" in text


@pytest.mark.usefixtures("disable_plots")
def test_a_flag_reaches_every_claim_and_diverged_runs_have_no_vote():
    line = f"reproduce paper {SMALL_DEMO_FLAGS} --draws 4 --epochs 2 --repeats 1"
    run_cli(f"{line} --omega paper --lambda-omega-share -0.99")
    assert all(
        words in (get_latest_run_directory() / "claims.md").read_text()
        for words in ("rule for omega: paper.", "omega diverged.")
    )
    assert "runs marked omega diverged" in (get_latest_run_directory() / "figure2.tex").read_text()
    first = pd.read_csv(get_latest_run_directory() / "claims.csv").iloc[0]
    assert first.comparisons.endswith("5 diverged")
    compared = pd.read_csv(get_latest_run_directory() / "comparisons.csv")
    diverged = compared[compared.note == "omega diverged."]
    assert set(diverged.verdict) == {"diverged"}
    assert diverged.gain.isna().all()
    assert run_cli_json("results --sort -rmse")[0]["status"] == "ok"


def test_item_item_meets_user_user_under_the_same_norm():
    config = read_config("sarwar")
    pairs = [pair for _, _, claim_pairs in StudyPlan(config, config.study).claims for pair in claim_pairs]
    pairs += [apply_variant_to_pair(variant, pair) for variant in config.study.readings for pair in pairs]
    methods = [(candidate.settings.model, reference.settings.model) for candidate, reference in pairs]
    norms = {
        (candidate.get_params()["norm"], reference.get_params()["norm"])
        for candidate, reference in methods
        if reference.name == "user-knn"
    }
    assert norms == {("whole", "whole"), ("co-rated", "co-rated")}
    assert "co-rated" in run_cli(f"compare {SMALL_DEMO_FLAGS} --models item-knn,knn-means --similarity cosine").stdout


def test_sarwars_five_experiments_run_on_any_data():
    assert "Predictions/s" in run_cli(f"reproduce sarwar {SMALL_DEMO_FLAGS} --repeats 1").stdout
    assert len(list(get_latest_run_directory().glob("*.pdf"))) == 7


def test_users_text_stays_text():
    assert "\x1b" not in TABLE.to_text()
    assert not re.search(r"(?<!\\)(<script|\*c|\[d)", TABLE.to_markdown())
    assert r"\input" not in latex.render_table(TABLE)
    assert [row[0] for row in csv.reader(io.StringIO(TABLE.to_csv()))][3] == "'=1+1"
    ratings, _ = write_frames()
    ratings.to_csv("<img src=x>.csv", index=False)
    run_cli("baseline --ratings '<img src=x>.csv'")
    assert "<img" not in (get_latest_run_directory() / "report.html").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles():
    run_cli(f"compare {SMALL_DEMO_FLAGS}")
    letters = ReportTable("letters", "Łódź", ["Letter"], [[chr(code_point)] for code_point in range(0xA0, 0x220)])
    assert "Łódź" in latex.render_table(letters)
    body = (
        latex.render_table(letters).replace("htbp", "p")
        + r"\clearpage"
        + latex.render_table(TABLE)
        + "".join(path.read_text() for path in get_latest_run_directory().glob("*.tex"))
    )
    write_file(
        "main.tex",
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}",
    )
    completed = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "main"], capture_output=True)
    assert completed.returncode == 0, completed.stdout[-800:]


def test_wide_characters_count_as_two_cells():
    rows = [["日本語 " * 30, "1"], ["abc", "2"]]
    _, *lines = ReportTable("t", "Title", ["Text", "Number"], rows).to_text().splitlines()
    assert max(map(cell_len, lines)) <= 100
    assert len({cell_len(line) for line in lines if line[-1] in "12r"}) == 1

"""Figures and tables that go into a paper as they are."""

import re
import shutil
import subprocess

import matplotlib
import matplotlib.style
import pytest

from tests.helpers import ROOT
from tests.test_comparison import write_arm
from tests.test_report_warnings import records, write_seeds
from tokwm_jax.analysis import arms, comparison, discovery, drawing, runs, study_plots, style
from tokwm_jax.cli.main import main

AWKWARD = '[Ours] _50% $\\oops{$ & co -- "é" ą λ≤10⁶ 模型 ~^#<|>`'


def grouped(folder):
    return arms.group([runs.read(path) for path in discovery.search(folder)[0]])


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    study = tmp_path_factory.mktemp("study")
    write_arm(study / "ewc=1", [1], agent="ewc")
    write_arm(study / "tokwm")
    # As a user's matplotlibrc might have them.
    with matplotlib.rc_context({"savefig.bbox": "tight", "pdf.fonttype": 3}):
        labels = "tokwm=Ours", "ewc=1=EWC (λ=1)", "probe:catch=Catch"
        assert main(["report", str(study), *(f"--label={label}" for label in labels)]) == 0
    return study / "report"


@pytest.mark.parametrize("name", ["curves", "forgetting", "transfer"])
@pytest.mark.parametrize(("ending", "points"), [(".pdf", 486), ("_column.pdf", 234)])
def test_widths_and_fonts(name, ending, points, out):
    content = (out / f"{name}{ending}").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]) == points
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_each_figures_data_by_hand(out):
    curves = [row for row in records(out / "curves.csv") if row["game"] == "probe:catch"]
    assert [(row["label"], row["step"], row["mean"]) for row in curves] == [
        *[("Ours", "0", "2.0"), ("Ours", "10", "9.0"), ("Ours", "20", "6.0")],
        *[("EWC (λ=1)", "0", "2.0"), ("EWC (λ=1)", "10", "8.0"), ("EWC (λ=1)", "20", "7.0")],
    ]
    assert float(curves[1]["standard_error"]) == pytest.approx(1) and curves[4]["standard_error"] == ""
    for name, game, means in [("forgetting", "catch", [0.3125, 0.125]), ("transfer", "shoot", [0.125, 0])]:
        assert [(row["arm"], row["game"], float(row["mean"])) for row in records(out / f"{name}.csv")] == [
            ("tokwm", f"probe:{game}", means[0]),
            ("ewc=1", f"probe:{game}", means[1]),
        ]


@pytest.mark.parametrize("name", ["report.txt", "report.html", "tables.tex"])
def test_tables_have_labels_the_method_first_and_no_undefined_errors(name, out):
    text = (out / name).read_text(encoding="utf-8")
    paper = text[text.index("cores, forgetting and transfer") :]
    assert paper.index("Ours") < paper.index("EWC (") and not re.search(r"(±|\+/-|\\pm\$)[ ~]n/a", text)


def test_the_method_has_the_first_colour_and_no_two_arms_look_alike():
    found = grouped(ROOT / "experiments" / "results" / "probe")
    legend = study_plots.curves(found, called=arms.labels(found, ["tokwm=_Ours $"])).legends[0]
    looks = [(line.get_color(), line.get_linestyle()) for line in legend.legend_handles]
    assert legend.get_texts()[0].get_text() == "_Ours $" and looks[0] == ("#0072B2", "-")
    assert len(set(looks)) == len(found)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["tokwn=Ours"], "unknown arm or game 'tokwn'; did you mean 'tokwm'"),
        (["tokwm"], "takes ARM=TEXT"),
        (["tokwm= "], "takes ARM=TEXT"),
        (["tokwm=ewc"], "ewc and tokwm by the same name"),
    ],
)
def test_a_bad_label_is_refused_before_anything_is_written(labels, message, tmp_path, capsys):
    for name in ("ewc", "tokwm"):
        write_arm(tmp_path / name, [0])
    assert main(["report", str(tmp_path), *(f"--label={label}" for label in labels)]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "report").exists()


def test_the_page_opens_with_the_curves_and_then_the_arms_from_best_to_worst(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*?)</h2>", page)[:2] == ["Learning curves", "Scores, the best first"]
    first_table = page.partition("</table>")[0]
    assert re.findall("<tr><td>(.*?)</td><td>.</td><td>(....)", first_table) == [
        ("EWC (λ=1)", "0.85"),
        ("Ours", "0.75"),
    ]


def test_a_game_can_be_renamed(out):
    for name in "report.txt", "report.html", "tables.tex":
        text = (out / name).read_text(encoding="utf-8")
        assert "Catch" in text and "probe:catch" not in text and "probe:shoot" in text
    assert records(out / "curves.csv")[0]["game_label"] == "Catch"
    found = grouped(out.parent)
    compared = comparison.compare(found, called=arms.labels(found, ["probe:catch=Catch"]))
    curves, forgetting, _ = (chart.draw(style.PAGE, "") for chart in drawing.charts(found, compared, False))
    assert curves.axes[0].get_title() == forgetting.axes[0].get_yticklabels()[0].get_text() == "Catch"


def test_runs_csv_has_a_row_for_each_run_and_game_with_the_settings_that_differ(out):
    rows = records(out / "runs.csv")
    shown = (
        "arm",
        "seed",
        "game",
        "mode",
        "agent",
        "just_trained",
        "final",
        "final_normalised",
        "forgetting",
    )
    assert len(rows) == 6 and "steps_per_game" not in rows[0]
    assert [[row[key] for key in shown] for row in rows[1:3]] == [
        ["ewc=1", "1", "probe:shoot", "aware", "ewc", "100.0", "100.0", "1.0", ""],
        ["tokwm", "0", "probe:catch", "aware", "tokwm", "10.0", "5.0", "0.5", "0.5"],
    ]


@pytest.mark.parametrize(
    ("text", "fits", "lines"),
    [
        ("minatar:space_invaders", "minatar:space_i", ["minatar:", "space_invaders"]),
        ("progress_compress: 0.20", "progress_com", ["progress_", "compress:", "0.20"]),
        ("SpaceInvaders", "SpaceInv…", ["SpaceInv…"]),
    ],
)
def test_no_label_breaks_in_the_middle_of_a_word(text, fits, lines):
    assert style.wrapped(text, style.inches(fits)).split("\n") == lines


def test_the_colours_reach_the_largest_cell(tmp_path):
    write_seeds(tmp_path / "a", {"A": [0, 10, -8], "B": [1, 1, 1]})
    figure = study_plots.heatmaps(comparison.compare(grouped(tmp_path)), "forgetting")
    assert figure.axes[0].collections[0].get_clim() == (-1.8, 1.8)


@pytest.mark.filterwarnings("error::UserWarning")  # of a layout that Matplotlib gave up on
@pytest.mark.parametrize("width", [style.COLUMN, style.PAGE])
@pytest.mark.parametrize("case", ["atari", "minatar", "long names", "one run"])
def test_nothing_is_cut_off_and_a_page_holds_it(case, width, tmp_path):
    games = ["gym:MiniGrid-DoorKey-5x5-v0", "gym:MiniGrid-Empty-Random-6x6-v0", "A"]
    write_seeds(tmp_path / ("a_very_long_name_" * 4), {game: [1, 2, 3, 4] for game in games})
    if case == "long names":
        write_arm(tmp_path / "other_games")
    found = grouped(ROOT / "experiments" / "results" / case if case in ("atari", "minatar") else tmp_path)
    with matplotlib.style.context(style.PRINT):
        for chart in list(drawing.charts(found, comparison.compare(found), case == "one run"))[:2]:
            figure = chart.draw(width, "A stamp.")
            figure.draw_without_rendering()
            box = figure.get_tightbbox()
            assert min(box.x0, box.y0) >= 0 and box.x1 <= width and box.y1 <= figure.get_figheight() <= 9
            assert "A stamp." in figure.get_supxlabel()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, booktabs and graphicx")
@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_tables_compile_whatever_the_names(tmp_path):
    returns = {"*a_b & c±": [1, 2, -3, 4, 5], "B": [0] * 5}
    write_seeds(tmp_path / "a", returns, returns, cycles=2)
    write_seeds(tmp_path / "b", returns, cycles=2)
    assert main(["report", str(tmp_path), "--label", f"b={AWKWARD}", "--cora"]) == 0
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{report/tables}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout

import json
import shutil
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lab
from lab.analysis.comparison.methods import differing_keys, method_settings, task_labels
from lab.analysis.statistics import performance_profile
from lab.experiment.schema import Spec
from lab.spec.overrides import with_values
from lab.util.errors import InputError
from tests.analysis.folders import FRAMES, HOSTILE, add_session, add_table, new_trial, put, words

AWKWARD = "_=λ 5% a_b & $x^2$ [#1] |<b>"


def run(root, name, scores, changes=None, **settings):
    prepath = new_trial(root, scores, name=name, **settings)
    spec = prepath.file("_spec.json")
    put(spec, with_values(json.loads(spec.read_text()), changes or {}))
    return prepath


def scores_of(folders, **options):
    table = lab.compare(folders, **options).table()
    return {(row.method, row.env): (row.sessions, round(row.score, 3)) for row in table.itertuples()}


@pytest.fixture
def ablation(tmp_path):
    """Random play scores 20."""
    returns = {("A-v0", "ours"): [100, 110, 120], ("B-v0", "ours"): [50, 60, 70], ("A-v0", AWKWARD): [40, 50, 115]}
    for index, ((env, variant), scores) in enumerate((returns | {("B-v0", AWKWARD): [20, 30, 40]}).items()):
        run(tmp_path / "data", f"r{index}", scores, {"provenance.variant": variant}, env=env, lr=index)
    return tmp_path / "data"


def test_variants_label_methods_whose_settings_differ_between_environments(ablation):
    found = scores_of(ablation)
    assert found["ours", "A-v0"] == (3, 110)
    assert found["ours", "all"] == (6, 0.875)  # of 0.8, 0.9, 1, 0.6, 0.8 and 1
    assert found[AWKWARD, "all"] == (6, 0.275)  # of 0.2, 0.3, 0.95, 0, 0.2 and 0.4
    (pair,) = lab.compare(ablation).improvement().itertuples()
    assert (pair.method, pair.over, pair.probability) == ("ours", AWKWARD, pytest.approx((7 / 9 + 1) / 2))
    assert pair.low < pair.probability < pair.high


def test_seeds_pool_across_folders_in_any_order_and_a_repeated_one_counts_once(tmp_path):
    folders = [
        run(tmp_path / f"job{job}", f"n{job}", scores, {"meta.seed": seed}, first_seed=seed).folder
        for job, (seed, scores) in enumerate([(0, [100, 200]), (10, [600]), (0, [100])])
    ]
    forwards, backwards = lab.compare(folders), lab.compare(folders[::-1])
    pd.testing.assert_frame_equal(forwards.table(), backwards.table())
    assert scores_of(folders)["PPO", "CartPole-v1"] == (3, 300)
    assert forwards.notices == ["PPO on CartPole-v1: 1 of 4 sessions repeated the seed of another, and so counted once"]
    assert forwards.notices[0] in words(lab.write_report(folders))


def test_hogwild_is_another_method(tmp_path):
    for name, distributed in {"plain": False, "hogwild": "shared"}.items():
        run(tmp_path, name, [100], {"meta.distributed": distributed})
    assert len(lab.compare(tmp_path).table().method.unique()) == 2


def test_a_lone_session_within_the_others_noise_gives_no_scale(tmp_path):
    run(tmp_path, "several", [5, 20, 35], lr=1)
    run(tmp_path, "lone", [36], lr=2)
    comparison = lab.compare(tmp_path)
    assert comparison.table().normalised.isna().all() and "leaves out CartPole-v1" in comparison.notices[0]


def test_failed_and_unfinished_sessions_do_not_count_and_are_named(tmp_path):
    prepath = run(tmp_path, "a", [100, 200])
    add_session(prepath, 0, 2, [20], status="interrupted")
    add_session(prepath, 0, 3, [20], status="failed")
    assert scores_of(tmp_path)["PPO", "CartPole-v1"] == (2, 150)
    assert [" failed " in each for each in lab.compare(tmp_path).notices] == [True, False]


def test_one_label_never_pools_two_methods_on_one_environment(tmp_path):
    for name, lr, score in [("a", 1, 100), ("b", 2, 200)]:
        run(tmp_path, name, [score], {"provenance.variant": "ours"}, lr=lr)
    run(tmp_path, "c", [50], algorithm="DQN", lr=1)
    assert {method for method, _ in scores_of(tmp_path)} == {"DQN", *(f"ours (agent.algorithm.lr={n})" for n in (1, 2))}
    assert scores_of(tmp_path, by=["agent.algorithm.name", "agent.algorithm.lr"])["PPO, lr=2", "CartPole-v1"] == (
        1,
        200,
    )
    with pytest.raises(InputError, match=r"did you mean 'agent\.algorithm\.lr'"):
        lab.compare(tmp_path, by="agent.algorithm.lrr")


def test_what_a_variant_changes_in_the_environment_is_part_of_the_method(tmp_path):
    for variant, changes in {"plain": {}, "wrapped": {"env.wrappers": ["a:B"]}}.items():
        run(tmp_path, variant, [90], changes | {"provenance": {"variant": variant, "variant_keys": ["env.wrappers"]}})
    assert {env for _, env in scores_of(tmp_path)} == {"CartPole-v1", "all"}


def test_a_switch_that_an_older_spec_lacks_is_off(tmp_path):
    run(tmp_path, "old", [90])
    run(tmp_path, "new", [110], use_sde=False)
    assert scores_of(tmp_path)["PPO", "CartPole-v1"] == (2, 100)


@pytest.mark.parametrize("noise", [[20.4, 20.5, 20.6], [5, 30, 45]], ids=["steady", "wide"])
def test_noise_where_nothing_learnt_is_no_win(tmp_path, noise):
    for algorithm, stuck in {"PPO": noise, "DQN": [20, 20, 20]}.items():
        run(tmp_path, f"{algorithm}a", [120] * 3, algorithm=algorithm)
        run(tmp_path, f"{algorithm}b", stuck, algorithm=algorithm, env="Hard-v0")
    found, comparison = scores_of(tmp_path), lab.compare(tmp_path)
    assert found["PPO", "all"] == found["DQN", "all"] == (3, 1)
    assert comparison.improvement().probability.tolist() == [0.5]
    assert "leaves out Hard-v0" in comparison.notices[0]


def test_reference_scores_are_0_and_1(ablation, tmp_path):
    (tmp_path / "reference.yaml").write_text("A-v0: [0, 1e3]\nB-v0: [-100, 100]\nUnused-v0: [0, 1]")
    assert scores_of(ablation, reference=tmp_path / "reference.yaml")["ours", "all"] == (6, 0.445)
    for reference, cause in [
        ({"A-v0": np.arange(2)}, "no scores for B-v0"),
        ({"A-v0": [1, 1]}, "A-v0 should have two"),
    ]:
        with pytest.raises(InputError, match=cause):
            lab.compare(ablation, reference=reference)


def test_the_statistics_are_scipys(tmp_path):
    scores = np.random.default_rng(0).normal(size=(2, 3, 5)).round(1)  # methods, environments, seeds
    for method, env in np.ndindex(2, 3):
        run(tmp_path, f"r{method}{env}", scores[method, env].tolist(), algorithm=f"M{method}", env=f"E{env}")
    comparison = lab.compare(tmp_path, reference={f"E{env}": [0, 1] for env in range(3)})
    totals = comparison.table().query("env == 'all'")
    assert totals.score.tolist() == pytest.approx([stats.trim_mean(each, 0.25, axis=None) for each in scores])
    (pair,) = comparison.improvement().itertuples()
    ours, theirs = scores[int(pair.method[1])], scores[int(pair.over[1])]
    assert pair.probability == pytest.approx(stats.mannwhitneyu(ours, theirs, axis=1).statistic.mean() / 25)
    assert performance_profile([[0, 1, 2, 3], [5, 5, 5]], 1)[0] == 0.75


def test_tables_keep_labels_as_text(ablation, tmp_path):
    run(ablation, "formula", [90], {"provenance.variant": "=cmd()"}, env="A-v0")
    csv, tex, md = (lab.write_report(ablation, tmp_path / f"t.{extension}") for extension in ("csv", "TEX", "md"))
    table = pd.read_csv(csv)
    assert list(table)[:6] == ["method", "env", "sessions", "score", "low", "high"]
    assert set(table.method) == {"'=cmd()", AWKWARD, "ours"}
    assert r"\_=$\lambda$ 5\% a\_b \& \$x\textasciicircum{}2\$ {[}\#1{]} \textbar{}\textless{}b" in tex.read_text(
        "utf-8"
    )
    assert r"ours & $110$ {\scriptsize $[100, 120]$} & $60.0$" in tex.read_text("utf-8")
    assert r"| \_=λ 5% a_b &amp; \$x^2\$ \[\#1\] \|&lt;b&gt; | 68 [40, 115] |" in md.read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_compiles_in_a_subprocess(ablation, tmp_path):
    run(ablation, "hostile", [90], {"provenance.variant": HOSTILE + "\n\\input{x}"}, env="A-v0")
    lab.write_report(ablation, tmp_path / "table.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    assert subprocess.run(["pdflatex", "-interaction=batchmode", "paper"], cwd=tmp_path).returncode == 0


def test_the_figure_has_every_panel_and_its_labels_stay_text(ablation, tmp_path):
    comparison = lab.compare(ablation)
    titles = [axes.get_title() for axes in comparison.figure().axes]
    assert titles[:4] == ["A-v0", "B-v0", "Aggregate", "Performance profile"]
    assert titles[4:] == ["Interquartile mean", "Probability of improvement"]
    assert comparison.figure(curves=False).axes[0].lines[1].get_ydata()[-1] == pytest.approx(0.875)
    texts = list(ElementTree.parse(comparison.save(tmp_path / "f.svg")).getroot().itertext())
    assert texts.count(AWKWARD) == 2  # in the legend, and beside its interval
    pdf = comparison.save(tmp_path / "f.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_curves_say_which_returns_they_are_and_random_play_is_of_their_environment(tmp_path):
    def drawn():
        panel, aggregate, *_ = lab.compare(tmp_path).figure().axes
        return (
            panel.get_ylabel(),
            " ".join(aggregate.get_ylabel().split()),
            [each.get_ydata()[-1] for each in panel.lines],
        )

    session = run(tmp_path, "a", [100], {"eval_env.max_t": 9}).for_trial(0).for_session(0)
    assert drawn() == ("training return", "normalised training return", [100])
    add_table(session, "eval", total_reward=[1, 2, 3, 4], frame=FRAMES)
    assert drawn() == ("evaluation return", "normalised evaluation return", [4, 20])


def test_a_run_that_has_not_begun_still_gives_a_figure(tmp_path):
    run(tmp_path, "a", [])
    assert lab.write_report(tmp_path, tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


def test_the_page_of_many_methods_has_no_grid_of_them_all(tmp_path):
    for index in range(30):
        run(tmp_path, f"r{index}", [30 + index] * 3, lr=index)
    page = lab.write_report(tmp_path)
    assert max(row.count("<t") for row in page.read_text("utf-8").split("<tr>") if "<svg" not in row) < 15
    assert "the best 8 of 30 methods" in words(page)


def test_a_released_run_and_a_new_one_of_its_spec_are_one_method_on_one_task():
    files = list(Path(__file__).parents[1].glob("stored/runs_v1/*.zip"))
    assert files
    for file in files:
        old = json.loads(zipfile.Path(file, "run_t0_spec.json").read_text())
        specs = [old, Spec.model_validate(old).to_dict()]
        assert differing_keys(method_settings(specs)) == []
        assert len(set(task_labels(specs))) == 1

"""`variants` and `extends`."""

import pytest

from lab.spec.reading import read_spec, read_specs
from lab.util.errors import InputError

BASE = {"name": "a", "agent": {"algorithm": {"name": "PPO", "gamma": 0.9}}, "env": {"name": "${env}"}}
ENVS = {"spec_params": {"env": ["A-v0", "B-v0"]}}


def test_each_variant_meets_each_combination():
    variants = {"plain": None, "far sighted": {"agent.algorithm.gamma": 0.999}}
    specs = read_specs(BASE | ENVS | {"variants": variants})
    assert [(raw.name, raw.variant, raw.data["agent"]["algorithm"]["gamma"]) for raw in specs] == [
        ("a_plain_A-v0", "plain", 0.9),
        ("a_plain_B-v0", "plain", 0.9),
        ("a_far_sighted_A-v0", "far sighted", 0.999),
        ("a_far_sighted_B-v0", "far sighted", 0.999),
    ]
    assert specs[3].data == {**BASE, "name": specs[3].name, "env": {"name": "B-v0"}, "agent": specs[2].data["agent"]}
    assert read_specs(BASE | ENVS | {"variants": variants}, settings=["variant=far sighted"]) == specs[2:]


def test_any_labels_give_distinct_safe_names_and_stay_as_written(tmp_path):
    labels = ["a/b", "a b", "A_B", "../..", "$%", "?", "λ" * 200, "1e3", "007", "no"]
    lines = "".join(f"  {label if label.isalnum() else repr(label)}: {{}}\n" for label in labels)
    (file := tmp_path / "x.yaml").write_text(f"agent: {{}}\nvariants:\n{lines}", encoding="utf-8")
    specs = read_specs(file)
    assert [raw.variant for raw in specs] == labels
    assert [raw.name for raw in specs] == [
        *("x_a_b", "x_a_b_2", "x_A_B_3", "x_.._..", "x_variant", "x_variant_2", "x_" + "λ" * 30),
        *("x_1e3", "x_007", "x_no"),
    ]


def test_a_variant_may_fill_and_hold_placeholders_and_gives_way_to_a_setting(caplog):
    variants = {"x": {"env": "A-v0", "meta.seed": 1}, "y": {"env": "B-v0", "agent.algorithm.gamma": "${g}"}}
    x, y = (raw.data for raw in read_specs(BASE | {"variants": variants}, settings={"g": 0.5, "meta.seed": 2}))
    assert (x["env"]["name"], y["env"]["name"], y["agent"]["algorithm"]["gamma"]) == ("A-v0", "B-v0", 0.5)
    assert x["meta"]["seed"] == 2 and "--set meta.seed takes the place" in caplog.text


@pytest.mark.parametrize(
    ("variants", "settings", "message"),
    [
        ([{"a.b": 1}], {}, "should map each label"),
        ({}, {}, "should map each label"),
        ({"x": 3}, {}, "'x' should be {dotted key: value}"),
        ({" ": {}}, {}, "cannot be empty"),
        ({"x": {"gamma": 1}}, {}, "'x' sets gamma: the spec has no"),
        ({"x": {"env": "C-v0"}}, {}, "spec_params lists too"),
        ({"plain": {}}, {"variant": "plane"}, "did you mean 'plain'"),
        ({str(number): {} for number in range(501)}, {}, "at most 1,000"),
    ],
)
def test_bad_variants_are_named(variants, settings, message):
    with pytest.raises(InputError, match=message):
        read_specs(BASE | ENVS | {"variants": variants}, settings=settings)


def test_a_nested_variant_is_told_what_it_drops(caplog):
    (raw,) = read_specs(BASE | {"meta": {"seed": 1}, "variants": {"b": {"meta": {"threads": 2}}}}, settings=["env=A"])
    assert raw.data["meta"] == {"threads": 2} and "variant 'b' drops meta.seed" in caplog.text


def test_extends_merges_over_files_relative_to_the_one_that_names_them(tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    files = {
        "base.yaml": "agent: {wrong: folder}",
        "shared/base.yaml": "name: base\nagent: {net: {hid_layers: [1, 2], shared: true}}\nenv: {name: A-v0}",
        "shared/both.yaml": "small: {extends: base.yaml, env: {max_frame: 5}}\nlong: {extends: 'both.yaml:small'}",
        "mine.yaml": "extends: shared/both.yaml:long\nagent: {net: {hid_layers: [3]}}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    assert read_spec("mine.yaml").data == {
        "name": "mine",
        "agent": {"net": {"hid_layers": [3], "shared": True}},
        "env": {"name": "A-v0", "max_frame": 5},
    }
    for shipped in ("demo", "ppo_lunar"):
        assert read_spec({"extends": shipped}).data == read_spec(shipped).data | {"name": "spec"}


@pytest.mark.parametrize(
    ("extended", "message"),
    [
        ("a.yaml", r"a.yaml: extends: .*a.yaml is reached again.*cycle"),
        ("./b.yaml", r"a.yaml: extends: .*b.yaml: extends: .*a.yaml is reached again"),
        ("gone.yaml", r"a.yaml: extends: .*gone.yaml: no such file"),
        ("c.yaml", "name one of them: x, y"),
        ("c.yaml:z", "no spec named 'z'"),
        ("[b.yaml]", "should be a spec file"),
    ],
)
def test_bad_extends_is_named(tmp_path, extended, message):
    files = {"a": f"extends: {extended}", "b": "extends: a.yaml", "c": "x: {agent: {}}\ny: {agent: {}}"}
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_spec(tmp_path / "a.yaml")

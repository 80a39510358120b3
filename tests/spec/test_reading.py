import json
from pathlib import Path

import pytest

from lab.spec import lookup
from lab.spec.jobs import read_jobs
from lab.spec.reading import read_spec, read_specs
from lab.util.errors import InputError

BARE = {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "max_frame": 100}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(data if isinstance(data, str) else json.dumps(data))
    return name


def test_a_bare_spec_is_named_after_its_file_and_a_saved_one_by_itself():
    assert read_spec(save("my.ppo.json", BARE)).data == BARE | {"name": "my.ppo"}
    assert read_spec(save("ppo_t0_spec.json", BARE | {"name": "ppo"})).name == "ppo"
    assert read_spec(save("a.json", BARE | {"name": 2024, "$schema": "spec.json"})).data == BARE | {"name": "2024"}


def test_a_name_is_needed_only_to_choose():
    assert read_spec(save("one.json", {"_anchors": {"env": {}}, "search": BARE})).name == "search"
    several = save("two.json", {"first": BARE, "second": BARE})
    assert read_spec(several, "SECOND").name == "second"
    with pytest.raises(InputError, match="name one of them: first, second"):
        read_spec(several)
    with pytest.raises(InputError, match=r"two\.json: .* did you mean 'second'"):
        read_spec(several, "secnod")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        ([BARE], "is a mapping"),
        ({"../../up": BARE}, "cannot hold '/'"),
        (BARE | {"name": "/absolute"}, "cannot hold '/'"),
        (BARE | {"name": ["a"]}, "name: should be text"),
        ({"a.json": {"a": "train"}}, "job file"),
        (BARE | {"spec_params": {"env": "a"}}, "spec_params: should map"),
        (BARE | {"spec_params": {key: list(range(10)) for key in "abcdefghijkl"}}, "at most 1,000 combinations"),
    ],
)
def test_what_is_no_spec_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read_spec(save("a.json", data))


def test_settings_make_blocks_index_lists_and_leave_the_original_alone():
    settings = ["env.max_frame=1e5", "agent.net.hid_layers=[8, 8]", "agent.net.hid_layers.1 = 4", "env.name=a:B=#"]
    data = read_spec(BARE, settings=settings).data
    assert data["env"] == {"name": "a:B=#", "max_frame": 100_000}
    assert data["agent"]["net"] == {"hid_layers": [8, 4]}
    assert BARE["env"]["max_frame"] == 100


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("env.max_frame", "should be KEY=VALUE"),
        ("env..name=a", "not a dotted path"),
        ("env.name.x=1", "env.name is 'CartPole-v1', which has no keys"),
        ("env.kwargs={a: ", "not valid YAML"),
        ("max_frame=1", r"no \$\{max_frame\}; give a dotted path, such as env.max_frame"),
    ],
)
def test_a_bad_setting_is_refused(setting, cause):
    with pytest.raises(InputError, match=cause):
        read_spec(BARE, settings=[setting])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ppo.yaml", "env: {name: ${env}, max_frame: '${max_frame}', note: to ${max_frame}}"),
        ("ppo.json", '{"env": {"name": "${env}", "max_frame": ${max_frame}, "note": "to ${max_frame}"}}'),
    ],
)
def test_placeholders(name, text):
    spec = read_spec(save(name, text), settings=["env=ALE/Pong-v5", "max_frame=1e7"])
    assert spec.name == "ppo_pong"
    assert spec.data["env"] == {"name": "ALE/Pong-v5", "max_frame": 10_000_000, "note": "to 1e7"}
    assert isinstance(spec.data["env"]["max_frame"], int)
    with pytest.raises(InputError, match="add --set max_frame=VALUE"):
        read_spec(name, settings=["env=a"])


def test_other_specs_placeholders_need_no_value_and_take_none(caplog):
    file = save("a.json", {"plain": BARE, "template": {"env": {"name": "${env}"}}})
    assert read_spec(file, "plain").data == read_spec(file, "plain", ["env=X-v0"]).data
    assert "--set env has no effect" in caplog.text


def test_spec_params_give_one_spec_for_each_value(caplog):
    file = save("a.json", {"env": {"name": "${env}"}, "spec_params": {"env": ["A-v0", "ALE/B-v5"]}})
    assert [spec.data for spec in read_specs(file)] == [
        {"name": "a_A-v0", "env": {"name": "A-v0"}},
        {"name": "a_ALE_B-v5", "env": {"name": "ALE/B-v5"}},
    ]
    assert [spec.name for spec in read_specs(file, settings=["env=C-v0"])] == ["a_C-v0"]
    assert read_spec(file).name == "a_A-v0"
    assert "stands for 2 specs" in caplog.text


def test_look_up_prefers_the_disk_then_shipped_specs(tmp_path, monkeypatch):
    monkeypatch.setattr(lookup, "shipped_folder", lambda: tmp_path / "shipped")
    for name in ("classic/ppo.yaml", "classic/dqn.yaml", "atari/dqn.yaml"):
        save(f"shipped/{name}", BARE)
    for given in ("ppo", "PPO.yaml", "classic/ppo.yaml", "specs/classic/ppo.yaml", "slm_lab/spec/classic/ppo.yaml"):
        assert lookup.find_spec_file(given) == tmp_path / "shipped/classic/ppo.yaml"
    with pytest.raises(InputError, match="several shipped specs"):
        lookup.find_spec_file("dqn.yaml")
    with pytest.raises(InputError, match=r"no such file.*did you mean ppo\.yaml"):
        lookup.find_spec_file("ppo.yml")
    for on_disk in ("slm_lab/spec/ppo.yaml", "ppo.yaml"):
        save(on_disk, BARE)
        assert lookup.find_spec_file("ppo.yaml") == Path(on_disk)


def test_job_files():
    save("jobs/a.json", BARE)
    file = save("jobs/job.json", '{"a.json": {"one": "train", "two": "search",},}')
    assert read_jobs(file) == [
        (Path("jobs/a.json"), "one", "train"),
        (Path("jobs/a.json"), "two", "search"),
    ]
    assert read_jobs("jobs/a.json") is None
    with pytest.raises(InputError, match=r"(?s)2 errors.*absent\.json: no such file.*should map spec names"):
        read_jobs(save("bad.json", {"absent.json": {"a": "train"}, "jobs/a.json": "train"}))

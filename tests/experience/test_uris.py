import glob
import json
import os
from pathlib import PureWindowsPath

import boto3
import pytest
import requests
import s3fs
from moto.core import DEFAULT_ACCOUNT_ID, enable_iam_authentication
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from lab.experience import Dataset, Recorder, load, save, uris
from lab.util.errors import InputError, LabError
from tests.experience.helpers import FIXTURES, numbered_episodes
from tests.experience.recording import SPACES, drive


def lengths(*arguments, **options):
    return [len(episode) for episode in load(*arguments, **options)]


def test_globs_lists_and_name_filters():
    rollouts, runs = FIXTURES / "worldmodels_rollouts", FIXTURES / "ilc_raw_vector"
    assert lengths(rollouts / "process0-*") == lengths(rollouts, name_filter="process0") == [8, 5, 11]
    assert lengths([rollouts / "process1-episode0.tfrecord", f"file://{rollouts}/*2.tfrecord"]) == [6, 5]
    assert lengths(runs / "raw_data" / "*-3[67]") == lengths(runs, name_filter="*-3[67]") == [6, 12]
    with pytest.raises(InputError, match="matches 'nothing'"):
        load(rollouts, name_filter="nothing")


def test_a_glob_s_backslashes_are_separators_on_windows(tmp_path, monkeypatch):
    save(numbered_episodes([3, 4]), tmp_path / "one" / "episodes.tfrecord", "tfagents")
    found = glob.glob
    monkeypatch.setattr(
        glob, "glob", lambda *given, **options: [str(PureWindowsPath(p)) for p in found(*given, **options)]
    )
    monkeypatch.setattr(uris, "PurePath", PureWindowsPath)
    assert lengths(tmp_path / "*" / "*.tfrecord") == [3, 4]


APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X"


@pytest.mark.parametrize("to", ["minari", "tfagents", "tfrecord", "d4rl", "runs"])
def test_what_a_mac_leaves_beside_each_file_is_passed_over(to, tmp_path):
    save(numbered_episodes([3, 4]), tmp_path / "set", to)
    notes = load(tmp_path).notes
    for path in list(tmp_path.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
    for location in (tmp_path, tmp_path / "*", sorted(tmp_path.glob("*"))):
        assert (lengths(location), load(location).notes) == ([3, 4], notes)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """A real S3 server on this machine. Nothing else is asked for settings or keys."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket="lab")
    yield client
    s3fs.S3FileSystem.clear_instance_cache()
    requests.post(f"{settings['AWS_ENDPOINT_URL']}/moto-api/reset", timeout=60)  # its state outlives it
    server.stop()


def test_s3_is_written_read_and_listed_over_several_pages(bucket):
    dataset = Dataset.from_episodes(numbered_episodes([3, 4, 5]))
    for to in ("minari", "tfagents", "runs"):
        save(dataset, f"s3://lab/{to}", to)
        assert lengths(f"s3://lab/{to}") == [3, 4, 5]
    assert load("s3://lab/tfagents/*.tfrecord").fingerprint == dataset.fingerprint
    with pytest.raises(InputError, match="--force"):
        save(dataset, "s3://lab/minari")
    with Recorder("s3://lab/recording", *SPACES, 3, max_size=10) as recorder:
        drive(recorder, 0, 4)
    assert lengths("s3://lab/recording") == [1, 1, 4, 4]

    content = (FIXTURES / "worldmodels_rollouts" / "process0-episode2.tfrecord").read_bytes()
    store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]  # filled directly: a thousand requests would take a while
    for index in range(1005):
        store.put_object("lab", f"many/episode{index:04d}", content if index % 100 == 3 else b"")
    assert bucket.list_objects_v2(Bucket="lab", Prefix="many/")["IsTruncated"]
    found = load("s3://lab/many", name_filter="*03")
    assert [source.name for source in found.sources] == [f"s3://lab/many/episode{n:02d}03" for n in range(11)]


def test_a_glob_on_s3_passes_over_hidden_files(bucket):
    save(numbered_episodes([3, 4]), "s3://lab/.cache/set.hdf5", "d4rl")
    bucket.put_object(Bucket="lab", Key=".cache/._set.hdf5", Body=APPLE_DOUBLE)
    assert lengths("s3://lab/.cache/*.hdf5") == [3, 4]


@pytest.fixture
def allowed(bucket, monkeypatch):
    """Gives a context in which the server grants only the actions given, and refuses some objects outright."""

    def become_reader(actions, refused="none"):
        statements = [
            {"Effect": "Allow", "Action": actions, "Resource": "*"},
            {"Effect": "Deny", "Action": "s3:*", "Resource": f"arn:aws:s3:::lab/{refused}"},
        ]
        iam, policy = boto3.Session().client("iam"), json.dumps({"Version": "2012-10-17", "Statement": statements})
        iam.create_user(UserName="reader")
        iam.put_user_policy(UserName="reader", PolicyName="reading", PolicyDocument=policy)
        key = iam.create_access_key(UserName="reader")["AccessKey"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])
        s3fs.S3FileSystem.clear_instance_cache()
        return enable_iam_authentication()

    return become_reader


def test_one_object_is_read_without_leave_to_list(allowed):
    files = {"d4rl": "dataset.hdf5", "minari": "data/main_data.hdf5", "tfagents": "episodes.tfrecord"}
    files["tfrecord"] = "episode0.tfrecord"
    for to in files:
        save(numbered_episodes([3]), f"s3://lab/{to}", to)
    with allowed(["s3:GetObject", "s3:HeadObject"]):
        for to, name in files.items():
            assert lengths(f"s3://lab/{to}/{name}") == [3]
        with pytest.raises(LabError, match="s3://lab/d4rl cannot be reached"):
            load("s3://lab/d4rl")


@pytest.mark.parametrize(
    ("to", "companion"), [("minari", "data/metadata.json"), ("tfagents", "episodes.tfrecord.spec")]
)
def test_a_failed_look_up_is_not_a_missing_file(to, companion, allowed):
    save(numbered_episodes([3]), "s3://lab/set", to)
    with allowed(["s3:*"], refused=f"set/{companion}"), pytest.raises(LabError, match="cannot be reached"):
        load(f"s3://lab/set/{companion}".replace("metadata.json", "main_data.hdf5").removesuffix(".spec"), salvage=True)

import os

import boto3
import pytest
import s3fs
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from lab.experience import Dataset, Recorder, load, save
from lab.util.errors import InputError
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

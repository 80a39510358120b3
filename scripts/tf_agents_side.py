"""What runs inside TF-Agents' own environment, for cross_check_tf_agents.py and benchmarks/datasets.py."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_agents
from tf_agents.trajectories import trajectory
from tf_agents.utils import example_encoding
from tf_agents.utils import example_encoding_dataset as records


def cross_check(folder):
    """Leave what TF-Agents reads in each file as NAME.npz, and write its records again as NAME.rewritten."""
    for path in sorted(Path(folder).glob("*.tfrecord")):
        spec, jpeg = records.parse_encoded_spec_from_file(f"{path}.spec"), path.stem == "jpeg"
        if path.stem == "gzip":  # TF-Agents' loader has no option for it
            decode = example_encoding.get_example_decoder(spec)
            items = list(tf.data.TFRecordDataset(str(path), "GZIP").map(decode))
        else:
            items = list(records.load_tfrecord_dataset([str(path)], add_batch_dim=False, compress_image=jpeg))
        observer = records.TFRecordObserver(
            str(path.with_suffix(".rewritten")), spec, py_mode=True, compress_image=jpeg
        )
        for item in items:
            observer(tf.nest.map_structure(lambda leaf: leaf.numpy(), item))
        observer.close()
        stacked = tf.nest.map_structure(lambda *leaves: tf.stack(leaves), *items)
        seen = trajectory.from_transition(*stacked) if "transitions" in path.stem else trajectory.Trajectory(*stacked)
        paths = ["/".join(map(str, each)) for each in tf.__internal__.nest.yield_flat_paths(seen)]
        columns = dict(zip(paths, tf.nest.flatten(seen), strict=True))
        np.savez(path.with_suffix(".npz"), is_last=seen.is_last(), is_boundary=seen.is_boundary(), **columns)
    plain = tf.data.TFRecordDataset(str(next(Path(folder, "plain").iterdir())), "GZIP")
    examples = [tf.train.Example.FromString(record.numpy()).features.feature for record in plain]
    columns = {name: np.float32([list(each[name].float_list.value) for each in examples]) for name in examples[0]}
    np.savez(Path(folder, "plain.npz"), **columns)
    print(f"TensorFlow {tf.__version__}, TF-Agents {tf_agents.__version__}")


def speeds(path, scratch):
    """Print records a second: tuned tf.data over the whole file, and TF-Agents' loader and observer over a part."""
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    spec = records.parse_encoded_spec_from_file(f"{path}.spec")
    features = {
        name: tf.io.FixedLenFeature([], tf.string)
        if leaf.dtype == tf.int32
        else tf.io.FixedLenFeature(leaf.shape, leaf.dtype)
        for name, leaf in spec._asdict().items()
        if name != "policy_info"
    }

    def parse(batch):
        parsed = tf.io.parse_example(batch, features)
        return parsed | {name: tf.io.decode_raw(parsed[name], tf.int32) for name in ("step_type", "next_step_type")}

    tuned = tf.data.TFRecordDataset(path, buffer_size=2**20).batch(256).map(parse)
    own = records.load_tfrecord_dataset([path], add_batch_dim=False)
    rows = list(own.take(3000).as_numpy_iterator())

    def observe():
        observer = records.TFRecordObserver(str(Path(scratch, "observed")), spec, py_mode=True)
        for row in rows:
            observer(row)
        observer.close()
        return len(rows)

    measured = {
        "tf.data": _best_rate(lambda: sum(len(batch["reward"]) for batch in tuned.as_numpy_iterator())),
        "loader": _best_rate(lambda: sum(len(batch.reward) for batch in own.batch(256).take(40).as_numpy_iterator())),
        "observer": _best_rate(observe),
    }
    print(json.dumps(measured))


def _best_rate(work):
    rates = []
    for _ in range(3):
        start = time.process_time()
        rates.append(work() / (time.process_time() - start))
    return max(rates)


if __name__ == "__main__":
    {"cross-check": cross_check, "speeds": speeds}[sys.argv[1]](*sys.argv[2:])

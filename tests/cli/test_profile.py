"""What `--profile` says of replayed steps."""

import json
import re

from tests.experiment.support import cli, skip_analysis, spec_file


def test_it_names_the_operators_that_fell_to_pytorch(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    net = {"type": "RecurrentNet", "cell_type": "LSTM", "rnn_hidden_size": 4, "seq_len": 2}
    spec = spec_file(tmp_path, {"agent.net": net, "meta.engine": "auto"})
    ran = cli(spec, "train", "--workers", 1, "--data-dir", tmp_path / "data", "--profile")
    assert ran.status == 0, ran.err
    listed = re.findall(r" s +[\d.]+%  (\S+)", ran.out.partition("fell to PyTorch within replayed steps:")[2])
    seconds = json.loads(next(tmp_path.glob("data/*/info/*_result.json")).read_text())["operators"]
    assert listed
    assert listed == sorted(seconds, key=seconds.get, reverse=True)

"""Output that cannot be written must not cost the work, or end in a traceback."""

import json
import os

from tests.analysis.folders import new_experiment
from tests.experiment.support import finished, spec_file, started


def test_training_goes_on_when_nobody_reads_its_output(tmp_path):
    values = {"env.name": "mine:Talks", "env.max_frame": 32}
    (tmp_path / "mine.py").write_text(
        "from tests.toy_envs import Counter\n"
        "class Talks(Counter):\n"
        "    def step(self, action):\n"
        "        print('step', flush=True)\n"
        "        return super().step(action)\n"
    )
    reader, writer = os.pipe()
    os.close(reader)
    with started(spec_file(tmp_path, values), "train", cwd=tmp_path, stdout=writer, stderr=writer) as process:
        os.close(writer)
        assert process.wait(300) == 0
    (result,) = tmp_path.glob("data/*/info/*_result.json")
    assert json.loads(result.read_text())["frames"] == 32


def test_a_name_that_the_locale_cannot_write_gets_a_message(tmp_path, monkeypatch):
    spec = spec_file(tmp_path, {"name": "größe"})
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    ran = finished(spec, "train", cwd=tmp_path)
    assert ran.status == 2 and "use a UTF-8 locale" in ran.err and "Traceback" not in ran.err
    assert not list(tmp_path.glob("data/*"))
    new_experiment(tmp_path / "data", name="größe")
    assert "use a UTF-8 locale" in finished("report", "data", cwd=tmp_path).err

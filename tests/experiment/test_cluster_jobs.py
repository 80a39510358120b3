"""The manual's Slurm script, as it stands, with Slurm's variables and its signal."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import lab
from tests.experiment.support import ROOT, frames_saved, outcome, skip_analysis, spec_file, wait_for

SPEC = {"env.max_frame": 3000, "meta.checkpoint_seconds": 0.05, "meta.final_eval_episodes": 1}


def test_a_preempted_task_ends_as_an_undisturbed_one_and_the_report_pools_the_tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/comparisons.md").read_text("utf-8"), re.DOTALL)
    Path("job.sh").write_text(script)
    Path("run_lab.py").symlink_to(ROOT / "run_lab.py")
    spec = spec_file(tmp_path, SPEC).rename("rnd.yaml")

    def submit(task, **variables):
        variables |= {"SLURM_ARRAY_TASK_ID": str(task), "SLURM_CPUS_PER_TASK": "1"}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.Popen(["bash", "job.sh"], env=os.environ | variables | {"PATH": path})

    with submit(3) as job:
        wait_for(lambda: any(frames_saved("data/array")) or job.poll() is not None)
        job.send_signal(signal.SIGTERM)  # to the batch shell alone, as `B:` asks
    assert job.returncode == 130 and 0 < frames_saved("data/array")[0] < 3000
    assert submit(3, SLURM_RESTART_COUNT="1").wait() == 0

    skip_analysis(monkeypatch)
    undisturbed = lab.train(spec, settings={"meta.seed": 3}, workers=1)
    assert outcome("data/array/seed3") == outcome(undisturbed.folder)
    lab.train(spec, settings={"meta.seed": 4}, data_dir="data/array", run_id="seed4", workers=1)
    assert set(lab.compare("data/array").table()["sessions"]) == {2}

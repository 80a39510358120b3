"""Results folders written by hand, in the formats that sessions and searches use."""

import html
import json
import re
import zlib

from lab.util.paths import Prepath

FRAMES, OPT_STEPS = [100, 200, 300, 400], [0, 10, 20, 40]
HOSTILE = '"><img src=x onerror="document.title=\'run\'"></svg></pre><script>document.title="run"</script>$\\frac$'


def words(path):
    return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", path.read_text().replace("<wbr>", "")).split()))


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


def new_experiment(root, name="demo", env="CartPole-v1", algorithm="PPO", **settings):
    prepath = Prepath(root / f"{name}_2030_01_02_030405", name)
    spec = {"agent": {"algorithm": {"name": algorithm, **settings}}, "env": {"name": env}, "meta": {"seed": 7}}
    put(prepath.file("_spec.json"), spec)
    return prepath


def add_table(session, stage, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path = session.file(f"_session_df_{stage}.csv", "info")
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def add_session(prepath, trial, number, returns, **result):
    session = prepath.for_trial(trial).for_session(number)
    usual = {"format": 1, "trial": trial, "session": number, "seed": number}
    usual |= {"status": "done", "frames": 400, "random_baseline": 20.0}
    put(session.file("_result.json", "info"), usual | {"eval_mean": returns[-1] if returns else None} | result)
    rows = len(returns)
    add_table(session, "train", total_reward=returns, frame=FRAMES[:rows], opt_step=OPT_STEPS[:rows], loss=returns)
    return session


def new_trial(root, scores, first_seed=None, **settings):
    prepath = new_experiment(root, **settings)
    for number, score in enumerate(scores):
        seed = zlib.crc32(bytes(prepath.folder)) if first_seed is None else first_seed
        add_session(prepath, 0, number, [20, 30, 25, score], seed=seed + number)
    return prepath


def new_search(root, note="plain"):
    """Trial 1 wins, 0 is done, 2 was pruned and 3 failed."""
    prepath = new_experiment(root)
    records = []
    for trial, (status, returns) in enumerate(
        [("done", [20, 30, 9]), ("done", [30, 60, 100]), ("pruned", [-10.5]), ("failed", [])]
    ):
        add_session(prepath, trial, 0, returns, status=status, error=f"boom {note}" if status == "failed" else None)
        params = {"env.kwargs.note": note, "agent.lr": 10.0**-trial, "agent.bias": -trial, "agent.layers": [8, 8]}
        score = returns[-1] if returns else None
        record = {"trial": trial, "batch": 0, "params": params, "status": status, "score": score, "scores": [score]}
        records.append(record)
    best = {"trial": 1, "params": records[1]["params"], "score": 100, "confirmed_score": 81.5}
    confirmation = [{"trial": 1, "rerun_as": 4, "scores": [80, 81, 83.5], "score": 81.5}]
    search = {"format": 1, "objective": "eval", "trials": records, "best": best, "confirmation": confirmation}
    put(prepath.file("_search.json", "info"), search)
    return prepath

import math

from lab.agent.config import AgentConfig
from lab.agent.training.online import OnlineStage
from lab.env.config import EnvConfig
from lab.experience import load
from lab.experience.recording.recorder import RecordConfig
from lab.runtime.stage import StageContext
from lab.util.paths import Prepath
from tests.agent.helpers import through_disk


def test_an_open_episode_keeps_its_text_through_a_checkpoint(tmp_path):
    configs = AgentConfig.model_validate({"algorithm": {"name": "Random"}}), EnvConfig(name="tests.env.cue_envs:Worded")
    context = StageContext(seed=0, engine="torch", prepath=Prepath(tmp_path, "run", 0, 0))
    first, second = (OnlineStage(*configs, context, RecordConfig()) for _ in range(2))
    first.advance(5, math.inf)
    second.load_state_dict(through_disk(first.state_dict(), tmp_path))
    second.advance(10, math.inf)
    first.collector.close()
    second.close()
    (episode,) = load(tmp_path / "episodes")
    seen = episode.observations
    assert len(episode) == 10
    assert seen["order"].tolist() == [("go left", "go right")[cue] for cue in seen["cue"]]

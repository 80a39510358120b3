"""What may choose the actions of an evaluation, besides a trained policy."""

from lab.env.actors.function import FunctionActor
from lab.env.actors.protocol import Actor
from lab.env.actors.random import RandomActor
from lab.env.actors.tally import ActionTally

"""A trained policy: acting with it, and exporting it."""

from lab.agent.policy.trained import Policy

"""The `agent` block of a spec: its schema, the settings that have no effect, and `Auto`'s recipes."""

from lab.agent.config.schema import AgentConfig

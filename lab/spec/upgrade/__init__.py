"""The upgrade of SLM Lab's specs, of versions 4 and 5, to the lab's own."""

from lab.spec.upgrade.whole import is_slm_lab, upgrade

__all__ = ["is_slm_lab", "upgrade"]

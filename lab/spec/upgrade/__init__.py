"""The upgrade of SLM Lab's specs, of versions 4 and 5, to the lab's own.

Nothing else knows SLM Lab's defaults or its old names. Whatever is not understood here is passed on as it is, for
the schema to accept or to refuse.
"""

from lab.spec.upgrade.whole import is_slm_lab, upgrade

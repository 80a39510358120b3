import pytest
from torch.distributions import Distribution


@pytest.fixture(autouse=True)
def distributions_validate(monkeypatch):
    """Importing torch's compiler, as an export in an earlier test does, turns this off for the whole process."""
    monkeypatch.setattr(Distribution, "_validate_args", True)

import pytest


@pytest.fixture
def subspaces(monkeypatch, triton_device):
    """What each dictionary was found to lie in."""
    from flashkernels._pairs.search.gpu import subspace

    found, find = [], subspace.find
    monkeypatch.setattr(subspace, "find", lambda unit: found.append(find(unit)) or found[-1])
    return found

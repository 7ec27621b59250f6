import gc
import os
import uuid

import pytest


def pytest_collection_finish():
    """Each full collection would otherwise walk through all the tests and libraries."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _private_checkpoints(tmp_path_factory):
    """No test, and no process that a test starts, writes to the user's cache."""
    os.environ["SDT_CHECKPOINTS"] = str(tmp_path_factory.mktemp("checkpoints"))
    # Or each of those processes would compile the whole source anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def _own_checkpoints(_private_checkpoints, monkeypatch):
    """Nor is a test spared any work by another."""
    monkeypatch.setenv("SDT_CHECKPOINTS", os.path.join(os.environ["SDT_CHECKPOINTS"], uuid.uuid4().hex))

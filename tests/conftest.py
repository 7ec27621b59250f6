import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _private_checkpoints(tmp_path_factory):
    """No test, and no process that a test starts, writes to the user's cache."""
    os.environ["SDT_CHECKPOINTS"] = str(tmp_path_factory.mktemp("checkpoints"))

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's data that some tests compare against."""
    if "SEMLINK_REFERENCE_DATA" not in os.environ:
        pytest.skip("SEMLINK_REFERENCE_DATA is not set")
    return Path(os.environ["SEMLINK_REFERENCE_DATA"])

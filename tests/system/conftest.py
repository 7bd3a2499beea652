import gc

import pytest
from loading import loader_threads


@pytest.fixture(autouse=True)
def _no_stray_loader():
    """One that went on prefetching would be a client of the next test's daemon."""
    yield
    if loader_threads():
        gc.collect()
    for thread in loader_threads():
        thread.join(1)

import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

# scikit-learn's estimator checks need this before SciPy is imported.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
# Parallel workers have a core each, and threaded BLAS stalls when it has to share.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)  # A plugin may have loaded NumPy already.

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir(pytestconfig):
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = pytestconfig.invocation_params.dir / os.environ.get("BAYESTENSOR_DATA", default)
    if not folder.is_dir():
        pytest.skip(f"the real data is not in {folder}; set BAYESTENSOR_DATA to its folder")
    return folder

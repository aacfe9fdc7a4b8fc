"""Ray on this machine alone, for tests and benchmarks."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Keeps a Ray that is imported and started within from other clusters and other hosts."""
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        # Without this file Ray asks the clouds' metadata services, even with usage stats off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": folder,
            "RAY_TMPDIR": folder,  # where `ray.init` looks for a cluster to join
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, it means loopback
        }
        with mock.patch.dict(os.environ, settings):
            os.environ.pop("RAY_ADDRESS", None)
            yield

"""Starts a Ray that stays on this machine. Import it before `ray`, which reads these settings."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if not os.environ.get("RAY_ADDRESS"):
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds to 127.0.0.1, on Linux too


@contextlib.contextmanager
def ray_session(cpus):
    """Join the cluster at RAY_ADDRESS, or else start a local Ray without a dashboard."""
    import ray

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        if os.environ.get("RAY_ADDRESS"):
            ray.init()
        else:
            # Even with usage statistics off, Ray asks the clouds' metadata addresses which one it
            # runs in, unless it finds this file in the home folder.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            with mock.patch.dict(os.environ, HOME=home, USERPROFILE=home):
                ray.init(address="local", num_cpus=cpus, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()

"""Joins a Ray cluster, or starts one that stays on the loopback interface."""

import contextlib
import os
import site
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

PRIVATE = {
    # Despite its name, this acts on Linux too. Ray then takes 127.0.0.1 for the node's address, and
    # does not look for another by connecting a socket to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@contextlib.contextmanager
def connect(address: str | None, cpus: int) -> Iterator[Any]:
    """Gives the module `ray`. With no address, it starts a cluster that has this many CPUs."""
    with contextlib.ExitStack() as stack:
        settings: dict[str, Any] = {"address": address}
        if not address:
            if "ray" in sys.modules:
                raise RuntimeError("Ray reads its settings on import, and is already imported")
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray"))
            # Without this file, Ray asks three clouds' metadata services where it is running, even
            # with usage statistics off.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
            base = {"PYTHONUSERBASE": site.getuserbase()}  # which would move with the home
            stack.enter_context(mock.patch.dict(os.environ, PRIVATE, HOME=home, **base))
            settings = {
                "address": "local",
                "num_cpus": cpus,
                "num_gpus": 0,
                "resources": {"TPU": 0},  # whose details come from a metadata service too
                "include_dashboard": False,
                "_temp_dir": home,
            }
        import ray
        import ray.data

        stack.callback(ray.shutdown)
        ray.init(**settings)
        yield ray

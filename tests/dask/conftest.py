import logging

import distributed
import pytest


def local_client(**options):
    return distributed.Client(
        **{"n_workers": 2, "threads_per_worker": 1, "silence_logs": logging.ERROR} | options,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


@pytest.fixture(scope="module")
def client():
    """Two single-threaded worker processes, on the loopback address."""
    with local_client() as client:
        yield client

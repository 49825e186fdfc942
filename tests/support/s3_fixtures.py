"""Fixtures for S3: a MinIO server on loopback, and the environment that directs every AWS client to it."""

import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import pytest

from cluster_fixtures import skip_missing_dependency

_ACCESS_KEY, _SECRET_KEY = "dummy", "dummy-secret"
_STARTUP_TIMEOUT_SECONDS = 120


def use_aws_endpoint(patch, port):
    """Make the AWS clients of this process and its children use `port` on loopback, with dummy keys."""
    from seareel.core.files.s3 import S3FileSystem

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": _ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        patch.setenv(name, value)
    # fsspec caches file systems, each of which keeps the endpoint that it was created with.
    patch.setattr(S3FileSystem, "_cache", {})


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    """Start MinIO with the bucket `seareel-test`, and yield its port."""
    import httpx

    search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    if not (executable := shutil.which("minio", path=search_path)):
        skip_missing_dependency("minio is not installed; conda-forge has it as `minio-server`")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    directory = tmp_path_factory.mktemp("minio")
    (directory / "data" / "seareel-test").mkdir(parents=True)
    environment = {
        "HOME": str(directory),
        "MINIO_ROOT_USER": _ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": _SECRET_KEY,
        # It would otherwise ask its makers' server for updates, and serve a console on every interface.
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [executable, "server", "--quiet", "--address", f"127.0.0.1:{port}", directory / "data"]
    with subprocess.Popen(command, env=environment) as server:
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while True:
                assert server.poll() is None and time.monotonic() < deadline, "minio did not start"
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success:
                        break
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


@pytest.fixture
def s3_url(s3_port):
    """Yield the URL of an unused prefix on the MinIO server."""
    with pytest.MonkeyPatch.context() as patch:
        use_aws_endpoint(patch, s3_port)
        yield f"s3://seareel-test/{uuid.uuid4().hex[:8]}"

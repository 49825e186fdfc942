"""Fixtures for tests on the single-node cluster. Start it with `hadoop-conf/cluster up`."""

import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from seareel.orm.stores import BUILTIN_TABLES, open_store

CLUSTER_SCRIPT = Path(__file__).parents[2] / "hadoop-conf" / "cluster"
HBASE_BASE_URL = "hbase://127.0.0.1:9090"


def skip_missing_dependency(reason):
    """Skip the test, or fail it in CI, where a skip would hide the missing dependency."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign all cluster tests to one xdist worker, including those that select a server by a parameter value."""
    for item in items:
        values = getattr(getattr(item, "callspec", None), "params", {}).values()
        has_cluster_parameter = any(
            isinstance(value, str) and value.startswith(("hbase", "hdfs", "pydoop", "opensearch")) for value in values
        )
        if has_cluster_parameter or "cluster" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(scope="session", autouse=True)
def _isolated_index_cache(tmp_path_factory):
    """Keep the embedded indexes of archives in HBase out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEAREEL_INDEX_CACHE", str(tmp_path_factory.mktemp("indexes")))
        yield


class Cluster:
    """A callable wrapper for the `hadoop-conf/cluster` script."""

    def __call__(self, *arguments, check=True):
        """Run `hadoop-conf/cluster ARGUMENTS`."""
        result = subprocess.run([sys.executable, CLUSTER_SCRIPT, *map(str, arguments)], capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def environment(self):
        return dict(entry.split("=", 1) for entry in self("run", "env", "-0").stdout.split("\0") if entry)


@pytest.fixture(scope="session")
def cluster():
    """Yield the running cluster, and apply its environment variables to this process as `cluster run` does."""
    runner = Cluster()
    if runner("status", check=False).returncode:
        skip_missing_dependency("the cluster is not up; run `hadoop-conf/cluster up`")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in runner.environment().items():
            if os.environ.get(name) != value:
                patch.setenv(name, value)
        yield runner


@pytest.fixture
def standby_cluster(cluster, tmp_path):
    """Replace the default cluster, on the same ports, with a new one that has two NameNodes at hdfs://seareel."""
    cluster("down")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SEAREEL_CLUSTER_HOME", str(tmp_path / "cluster"))
            try:
                cluster("up", "--standby")
                for name, value in cluster.environment().items():
                    patch.setenv(name, value)
                yield cluster
            finally:
                cluster("down")
    finally:
        cluster("up")


@pytest.fixture(scope="session")
def new_hbase_url(cluster):
    """Yield a factory of unused archive URLs. Their tables are dropped when the test session ends."""
    import happybase

    prefix = f"test{uuid.uuid4().hex[:8]}"
    yield lambda: f"{HBASE_BASE_URL}/{prefix}{uuid.uuid4().hex[:6]}"

    def drop_table(table):
        happybase.Connection("127.0.0.1").delete_table(table, disable=True)

    tables = [table for table in happybase.Connection("127.0.0.1").tables() if table.startswith(prefix.encode())]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(drop_table, tables))


def delete_all_rows(url):
    """Delete every row of the archive at `url`, which is much faster than creating new tables."""
    import happybase

    connection = happybase.Connection("127.0.0.1")
    name = url.partition("?")[0].rpartition("/")[2]
    with open_store(url) as store:
        for table in (*BUILTIN_TABLES, *store.list_tables()):
            hbase_table = connection.table(f"{name}_{table}")
            with hbase_table.batch() as batch:
                for key, cells in hbase_table.scan(filter="KeyOnlyFilter()"):
                    if b"data:layout" not in cells:
                        batch.delete(key)
        store.delete("archive", b"waits until the deletes' millisecond is over")


@pytest.fixture(scope="session")
def shared_hbase_url(new_hbase_url):
    url = new_hbase_url()
    open_store(url, create=True).close()
    return url


@pytest.fixture
def hbase_url(shared_hbase_url):
    """An HBase archive whose tables exist and have no rows."""
    delete_all_rows(shared_hbase_url)
    return shared_hbase_url


@pytest.fixture(scope="session")
def hdfs_root(cluster):
    from seareel.core.files.hdfs import NativeFileSystem

    namenode, directory = "127.0.0.1:8020", f"/tmp/test{uuid.uuid4().hex[:8]}"
    NativeFileSystem(namenode).makedirs(directory)
    yield f"hdfs://{namenode}{directory}"
    NativeFileSystem(namenode).rm(directory, recursive=True)


@pytest.fixture
def hdfs_url(hdfs_root):
    """Return the URL of an HDFS directory that does not exist yet."""
    return f"{hdfs_root}/{uuid.uuid4().hex[:8]}"


def _require_daemon(daemon):
    if [daemon, "up"] not in [line.split()[:2] for line in Cluster()("status", check=False).stdout.splitlines()]:
        skip_missing_dependency(f"{daemon} is not up; run `hadoop-conf/cluster up`")


@pytest.fixture(scope="session")
def opensearch_url(cluster):
    """Return the server's URL. Each archive has its own indexes, which switching it to `embedded` deletes."""
    _require_daemon("opensearch")
    return "http://127.0.0.1:9200"


@pytest.fixture(scope="session")
def redis_url(cluster):
    """Return the server's URL. Its data persists between tests."""
    _require_daemon("redis")
    return "redis://127.0.0.1:6380"

"""`--runner emr` against moto, which records a cluster and its steps but runs nothing. The tests run the steps."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.emr.models import emr_backends
from moto.server import ThreadedMotoServer

from cluster_fixtures import skip_missing_dependency
from ingest_fixtures import run_cli
from s3_fixtures import use_aws_endpoint
from seareel.core.files.filesystems import open_filesystem
from seareel.mr.bundles import NODE_PYTHON_PREFIX, PYTHON_EXECUTABLE

REGION = "us-east-1"


@pytest.fixture(scope="module")
def s3_bucket():
    """Yield a bucket on a loopback moto server, which also simulates EMR."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        use_aws_endpoint(patch, server.get_host_and_port()[1])
        # On a busy machine moto joins a large upload's parts in more than s3fs's 15 s, and a retry corrupts them.
        patch.setenv("FSSPEC_S3", '{"config_kwargs": {"read_timeout": 600}}')
        boto3.Session().client("s3").create_bucket(Bucket="seareel-test")
        yield "s3://seareel-test"
    server.stop()


@pytest.fixture
def emr(s3_bucket):
    if not shutil.which("micromamba"):
        skip_missing_dependency("micromamba is not installed")
    emr_backends[DEFAULT_ACCOUNT_ID][REGION].clusters.clear()
    return boto3.Session().client("emr")


@pytest.fixture
def write_emr_config(s3_bucket, mrjob_conf):
    def write_config(**overrides):
        defaults = {
            "region": REGION,
            "subnet": "subnet-1",
            "cloud_tmp_dir": f"{s3_bucket}/emr",
            "check_cluster_every": 0.2,
        }
        mrjob_conf("emr", **defaults | overrides)

    write_config()
    return write_config


def list_files(url):
    file_system, path = open_filesystem(url)
    return [f"s3://{name}" for name in file_system.find(path)]


def read_file(url):
    file_system, path = open_filesystem(url)
    return file_system.cat_file(path)


def relocate_script(script, node_directory):
    return script.replace(str(NODE_PYTHON_PREFIX.parent), str(node_directory))


def run_bootstrap(script, node_directory):
    """Run EMR's bootstrap script, with `node_directory` as its target and substitutes for `sudo` and `aws s3 cp`."""
    download = "import shutil, sys, fsspec; shutil.copyfileobj(fsspec.open(sys.argv[1]).open(), sys.stdout.buffer)"
    functions = f'sudo() {{ "$@"; }}\naws() {{ {shlex.join([sys.executable, "-c", download])} "$3"; }}\n'
    subprocess.run(["sh", "-c", functions + relocate_script(script, node_directory)], check=True)


def extract_archive(url, node_directory):
    """Return the directory of the unpacked tar file at `url`. Like YARN, a node unpacks each file only once."""
    bucket, key = url.removeprefix("s3://").split("/", 1)
    if not (directory := node_directory / "archives" / key).exists():
        # One request, because moto reads the whole object for each range.
        body = boto3.Session().client("s3").get_object(Bucket=bucket, Key=key)["Body"]
        with tarfile.open(fileobj=body, mode="r|", bufsize=1 << 18) as tar:
            tar.extractall(directory, filter="data")
    return directory


def run_streaming_step(arguments, directory, node_directory):
    """Emulate `hadoop-streaming` with `arguments`, on a Python that has none of the libraries installed."""
    assert arguments[0] == "hadoop-streaming"
    pairs = list(zip(arguments[1::2], arguments[2::2], strict=True))
    options = dict(pairs)
    directory.mkdir()
    for url, name in (entry.split("#") for entry in options["-files"].split(",")):
        (directory / name).write_bytes(read_file(url))
    for url, name in (entry.split("#") for entry in options["-archives"].split(",")):
        (directory / name).symlink_to(extract_archive(url, node_directory))
    launch_script = directory / "code/launch"
    launch_script.write_text(relocate_script(launch_script.read_text(), node_directory))
    executable = subprocess.check_output(
        ["sh", launch_script, "sh", "-c", f"command -v {PYTHON_EXECUTABLE}"], text=True
    )
    assert executable.startswith(str(node_directory))

    # These variables replace the IAM role that a real EMR node has.
    environment = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    environment |= dict(value.split("=", 1) for option, value in pairs if option == "-cmdenv") | {"PATH": os.defpath}

    def run_task(role, text):
        return subprocess.check_output(shlex.split(options[role]), input=text, cwd=directory, env=environment)

    mapped = b"".join(run_task("-mapper", read_file(url)) for url in list_files(options["-input"]))
    file_system, path = open_filesystem(options["-output"])
    file_system.pipe_file(
        f"{path}/part-00000", run_task("-reducer", b"".join(sorted(mapped.splitlines(keepends=True))))
    )


def run_emr_ingest(footage, archive, on_step, status=0):
    """Run `seareel ingest --runner emr`, and set each submitted step to the state that `on_step` returns."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_cli, "ingest", footage, "--runner", "emr", "--archive", archive, status=status)
        while not future.done():
            for cluster in list(emr_backends[DEFAULT_ACCOUNT_ID][REGION].clusters.values()):
                for step in (step for step in getattr(cluster, "steps", ()) if step.state in ("PENDING", "RUNNING")):
                    state = "CANCELLED"
                    try:
                        state = on_step(step)
                    finally:
                        step.state = state
            time.sleep(0.05)
        return future.result()


def test_both_steps_run_on_one_cluster_and_produce_expected_rows(
    footage, hbase_url, emr, write_emr_config, s3_bucket, tmp_path
):
    node_directory = tmp_path / "node"

    def run_step(step):
        (cluster,) = emr.list_clusters()["Clusters"]
        actions = emr.list_bootstrap_actions(ClusterId=cluster["Id"])["BootstrapActions"]
        if not node_directory.exists():
            (master,) = (action for action in actions if action["Name"] == "master")
            run_bootstrap(read_file(master["ScriptPath"]).decode(), node_directory)
        run_streaming_step(step.args, tmp_path / step.id, node_directory)
        return "COMPLETED"

    run_emr_ingest(footage.directory, hbase_url, run_step)
    footage.assert_archived(hbase_url)
    (cluster_summary,) = emr.list_clusters()["Clusters"]
    cluster = emr.describe_cluster(ClusterId=cluster_summary["Id"])["Cluster"]
    assert cluster["ReleaseLabel"] == "emr-7.13.0"
    assert sorted(application["Name"] for application in cluster["Applications"]) == ["HBase", "Hadoop"]
    assert (cluster["ServiceRole"], cluster["Ec2InstanceAttributes"]["Ec2SubnetId"]) == (
        "EMR_DefaultRole_V2",
        "subnet-1",
    )
    assert cluster["Status"]["State"].startswith("TERMINAT")
    assert len(emr.list_steps(ClusterId=cluster_summary["Id"])["Steps"]) == 2
    assert {"Classification": "hbase-site", "Properties": {"hbase.wal.hsync": "true"}} in cluster["Configurations"]
    assert [url for url in list_files(f"{s3_bucket}/emr") if "/libraries/" not in url] == []


def test_failed_step_prints_one_line_error_and_terminates_cluster(clip, hbase_url, emr, write_emr_config):
    result = run_emr_ingest(clip, hbase_url, lambda _: "FAILED", status=1)
    (cluster,) = emr.list_clusters()["Clusters"]
    assert f"the learn job failed (its step on {cluster['Id']}" in result.stderr
    assert cluster["Status"]["State"].startswith("TERMINAT")


def test_persistent_cluster_is_protected_and_survives_ingest(clip, hbase_url, emr, write_emr_config):
    cluster_id = subprocess.check_output([sys.executable, "-m", "seareel.mr.emr"], text=True).strip()
    idle_action = emr.list_bootstrap_actions(ClusterId=cluster_id)["BootstrapActions"][-1]
    assert int(idle_action["Args"][0]) > 10 * 365 * 86400
    write_emr_config(cluster_id=cluster_id)
    run_emr_ingest(clip, hbase_url, lambda _: "FAILED", status=1)
    assert len(emr.list_clusters()["Clusters"]) == len(emr.list_steps(ClusterId=cluster_id)["Steps"]) == 1
    cluster = emr.describe_cluster(ClusterId=cluster_id)["Cluster"]
    assert cluster["TerminationProtected"] and not cluster["Status"]["State"].startswith("TERMINAT")


def test_missing_micromamba_launches_no_cluster(clip, hbase_url, emr, write_emr_config, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run_cli("ingest", clip, "--runner", "emr", "--archive", hbase_url, status=1)
    assert "micromamba: it is not on PATH" in result.stderr
    assert not emr.list_clusters()["Clusters"]


@pytest.mark.parametrize(
    ("invalid_settings", "message"),
    [
        ({"subnet": None, "region": None}, "needs region, subnet"),
        ({"cloud_tmp_dir": "/tmp"}, "is not on S3"),
        ({"cluster_id": "j-NONE"}, "j-NONE: "),
    ],
)
def test_invalid_setting_prints_one_line_error_and_launches_no_cluster(
    clip, hbase_url, emr, write_emr_config, invalid_settings, message
):
    write_emr_config(**invalid_settings)
    assert message in run_cli("ingest", clip, "--runner", "emr", "--archive", hbase_url, status=1).stderr
    assert not emr.list_clusters()["Clusters"]

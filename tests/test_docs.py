"""Every example in the README and the docs runs, and every command, option and link that they mention exists."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import click
import pytest

from cluster_fixtures import skip_missing_dependency
from doc_examples import ROOT, ExampleRunner, create_example_data, iter_code_blocks, parse_command, parse_markdown
from seareel.cli import seareel
from seareel.vision.embeddings import registry

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Examples that are not run. The CLI still parses their `seareel` commands, and scripts and make targets must exist.
NOT_RUN = {
    r"--runner emr|seareel\.mr\.emr": "it needs AWS; test_emr.py runs it against a simulator",
    r"--runner hadoop|RUNNER=hadoop|-r hadoop": "a job on YARN takes a minute; test_yarn.py runs these",
    r"^hadoop-conf/cluster |install-pydoop": "it would disturb the cluster that other tests use; .ci/run runs these",
    r"seareel watch '?(rtsp|udp)://": "it needs that camera; test_watch.py serves cameras of its own",
    r"--host 0\.0\.0\.0": "it would listen beyond loopback; test_web_safety.py tests passwords and TLS on loopback",
    r"\bbench\b": "a benchmark takes minutes",
    r"^make test": "it runs this test suite",
    r"^make model": "it takes an hour and replaces the weights; test_scorer_training.py trains for two steps",
    r"^sudo |^pip install": "it changes the machine",
}


def _make_page_param(page):
    commands = "".join(text for language, _, text in iter_code_blocks(page) if language == "sh")
    needs_cluster = any(
        ":9200" in line or " hbase://db1" in line for line in commands.splitlines() if not get_skip_reason(line)
    )
    group = (
        "cluster"
        if needs_cluster
        else "model"
        if re.search(r"^[^#]*(--text|seareel classify)", commands, re.M)
        else None
    )
    return pytest.param(page, id=page.stem, marks=[pytest.mark.xdist_group(group)] if group else [])


def get_skip_reason(line):
    return next((skip_reason for pattern, skip_reason in NOT_RUN.items() if re.search(pattern, line)), None)


@pytest.fixture(scope="session")
def example_data_directory(tmp_path_factory):
    create_example_data(directory := tmp_path_factory.mktemp("examples"))
    return directory


@pytest.fixture
def example_runner(example_data_directory, tmp_path, monkeypatch, request):
    def require_model(text):
        if not registry.is_semantic_extra_installed():
            skip_missing_dependency("the extra `semantic` is not installed")
        return text

    monkeypatch.chdir(shutil.copytree(example_data_directory, tmp_path / "work"))
    substitutions = {
        "hbase://db1:9090/reef": lambda: request.getfixturevalue("hbase_url"),
        "s3://my-bucket/seareel": lambda: request.getfixturevalue("s3_url"),
        "http://127.0.0.1:9200": lambda: request.getfixturevalue("opensearch_url"),
        "--text": lambda: require_model("--text"),
        "^classify$": lambda: require_model("classify"),
    }
    monkeypatch.delenv("SEAREEL_ARCHIVE", raising=False)
    with (
        mock.patch.dict(os.environ, SEAREEL_WORDS="few-words.csv", HOOK_TOKEN="token"),
        ExampleRunner(substitutions) as runner,
    ):
        yield runner


@pytest.mark.parametrize("page", [_make_page_param(page) for page in PAGES if any(iter_code_blocks(page))])
def test_documentation_examples_run(page, example_runner):
    commands = "".join(text for language, _, text in iter_code_blocks(page) if language == "sh")
    for language, title, text in iter_code_blocks(page):
        print(text)
        if title:
            (path := Path(Path(title).name)).write_text(text)
            if validator := SAMPLE_FILE_VALIDATORS.get(path.name):
                validator(path)
            else:
                assert f" {title}" in commands, "no example uses this file"
        elif language == "python":
            example_runner.run_python(text)
        elif language == "sh":
            for line in filter(None, text.splitlines()):
                handle_command = check_skipped_command if get_skip_reason(line) else example_runner.run_shell
                handle_command(shlex.split(line, comments=True))
        else:
            assert language == "text", "a sample file needs a title"


def check_skipped_command(arguments):
    if "seareel" in arguments:
        parse_command(arguments[arguments.index("seareel") + 1 :])
    elif arguments[0] == "make":
        subprocess.run(["make", "--dry-run", "-C", ROOT, *arguments[1:]], check=True, capture_output=True)
    for argument in arguments:
        assert (ROOT / argument).exists() or not re.match("(bench|hadoop-conf|systemd)/", argument)


def check_mrjob_conf(path):
    from mrjob.emr import EMRJobRunner
    from mrjob.hadoop import HadoopJobRunner
    from yaml import safe_load

    from seareel.mr.config import RunnerConfig

    os.environ["MRJOB_CONF"] = str(path)
    for runner, options in safe_load(path.read_text())["runners"].items():
        assert options.keys() <= {"hadoop": HadoopJobRunner, "emr": EMRJobRunner}[runner].OPT_NAMES
        RunnerConfig(runner).require_options(*options)


def check_unit_environment(path):
    values = dict(word.split("=", 1) for word in shlex.split(path.read_text()))
    assert "seareel watch $WATCH" in (ROOT / "systemd/seareel-watch@.service").read_text()
    parse_command(["watch", *values["WATCH"].split(), "--archive", values["SEAREEL_ARCHIVE"]])


def check_cue_message(path):
    import msgspec

    from seareel.core.timestamps import parse_time_us
    from seareel.cues.decision import FiringDecision
    from seareel.live.actions import build_action_message

    sample = json.loads(path.read_text())
    decision = msgspec.convert(sample | {"time_us": parse_time_us(sample["time"])}, FiringDecision)
    assert json.loads(json.dumps(build_action_message(decision))) == sample


def check_words(path):
    from seareel.search.vocabulary import read_vocabulary

    assert len(read_vocabulary(path)) == len(path.read_text().splitlines()) - 1


# Validators for the sample files that no executed example reads.
SAMPLE_FILE_VALIDATORS = {
    ".mrjob.conf": check_mrjob_conf,
    "reef.env": check_unit_environment,
    "message.json": check_cue_message,
    "words.csv": check_words,
}


def get_inline_tokens(page, token_type):
    return [child for token in parse_markdown(page) for child in token.children or () if child.type == token_type]


def get_option_names(command):
    return {name for option in command.params for name in (*option.opts, *option.secondary_opts)} | {"--help"}


def iter_commands(group=seareel, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        yield from iter_commands(command, (*path, name)) if isinstance(command, click.Group) else ()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_documented_commands_and_options_exist(page):
    commands = dict(iter_commands())
    scripts = [*(ROOT / "bench").glob("*.py"), ROOT / "hadoop-conf/cluster", *(ROOT / "hadoop-conf").rglob("*.py")]
    known_options = {"--cmdenv"} | {name for command in commands.values() for name in get_option_names(command)}
    known_options |= {name for script in scripts for name in re.findall(r'"(--[\w-]+)"', script.read_text())}
    known_options |= {name for _, _, text in iter_code_blocks(page) for name in re.findall(r"--[\w-]+", text)}
    for span in (child.content for child in get_inline_tokens(page, "code_inline")):
        words, mentioned_options = span.removeprefix("seareel ").split(), set(re.findall(r"(?<!\S)--[\w-]+", span))
        if command := commands.get(tuple(words[:2])) or commands.get(tuple(words[:1])):
            assert mentioned_options <= get_option_names(command), span
        elif span.startswith("seareel "):
            assert words[0] in ("COMMAND", "--help", "--version"), span
        elif span.startswith("--"):
            assert mentioned_options <= known_options, span


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_documented_source_files_exist(page):
    spans = (child.content for child in get_inline_tokens(page, "code_inline"))
    paths = [span.removeprefix("seareel/") for span in spans if re.fullmatch(r"[\w-]+/[\w/]+\.(py|csv|java)", span)]
    assert [path for path in paths if not any((base / path).exists() for base in (ROOT, ROOT / "lib/seareel"))] == []


def test_every_command_is_documented():
    listed = {
        word for child in get_inline_tokens(ROOT / "docs/commands.md", "code_inline") for word in child.content.split()
    }
    assert seareel.commands.keys() <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_and_anchors_resolve(page):
    targets = [child.attrs["href"] for child in get_inline_tokens(page, "link_open")]
    for target in (
        url for url in targets + [child.attrs["src"] for child in get_inline_tokens(page, "image")] if "://" not in url
    ):
        name, _, anchor = target.partition("#")
        path = page.parent / (name or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, target
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()

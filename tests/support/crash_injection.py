"""Crash injection: run an operation repeatedly, terminating it at each successive write to the store."""

import itertools
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest

from seareel import Archive
from seareel.cli import main
from seareel.orm.stores.embedded import EmbeddedStore
from warm_processes import PROCESS_CONTEXT

_WRITE_METHODS = ("put_all", "delete_all", "compare_and_set_all", "reclaim_space")


def _run_until_write(fatal_write_number, arguments):
    """Run the CLI with `arguments`, and send this process SIGKILL just before write `fatal_write_number`."""
    write_numbers = itertools.count(1)
    for name in _WRITE_METHODS:

        def write_or_kill(*write_arguments, write=getattr(EmbeddedStore, name)):  # noqa: B008
            if next(write_numbers) == fatal_write_number:
                os.kill(os.getpid(), 9)
            return write(*write_arguments)

        setattr(EmbeddedStore, name, write_or_kill)
    sys.argv[1:] = arguments
    main()


def kill_at_each_write(tmp_path, prepare, *arguments, archive_option=("--archive",)):
    """Yield, for each write that the command makes, an archive in which the command was killed at that write.

    Each archive starts as a copy of the one that `prepare` has filled.
    """
    with Archive(template_directory := tmp_path / "prepared") as template:
        prepare(template)
    for write_number in range(1, 300):
        if template_directory.exists():
            shutil.copytree(template_directory, tmp_path / str(write_number))
        with Archive(tmp_path / str(write_number)) as archive:
            process = PROCESS_CONTEXT.Process(
                target=_run_until_write, args=(write_number, [*map(str, arguments), *archive_option, archive.location])
            )
            process.start()
            process.join()
            if process.exitcode == 0:
                assert write_number > 2
                return
            assert process.exitcode == -9
            yield archive
    pytest.fail("the command never finished")


class SimulatedCrash(BaseException):
    """Not an `Exception`, so that no error handler of the program catches it."""


@dataclass
class CrashResult:
    crashed: bool = False


@contextmanager
def crash_at_write(write_number):
    """Fail write `write_number` and every later one, in this process. With None, no write fails."""
    result, write_numbers = CrashResult(), itertools.count(1)

    def wrap_method(method):
        def write(*arguments, **options):
            if result.crashed or next(write_numbers) == write_number:
                result.crashed = True
                raise SimulatedCrash
            return method(*arguments, **options)

        return write

    with pytest.MonkeyPatch.context() as patch, suppress(SimulatedCrash):
        for name in _WRITE_METHODS:
            patch.setattr(EmbeddedStore, name, wrap_method(getattr(EmbeddedStore, name)))
        yield result


def crash_at_each_write(template_directory, output_directory, operation):
    """Yield, for each write of `operation(archive)`, a copy of the template archive in which it crashed there."""
    for write_number in itertools.count(1):
        location = shutil.copytree(template_directory, output_directory / f"crash-{write_number}")
        with crash_at_write(write_number) as result, Archive(location) as archive:
            operation(archive)
        if not result.crashed:
            assert write_number > 2
            return
        with Archive(location) as archive:
            yield archive
        shutil.rmtree(location)

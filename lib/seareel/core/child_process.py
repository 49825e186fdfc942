"""Run a function in a child process that can be killed, and that exits when its parent does.

Unlike `multiprocessing`, this does not import the user's script again, so the script needs no main guard. The child
runs this file by its path, so the file must import only the standard library.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate


def is_process_dead(host: str, pid: int) -> bool:
    """Return whether `pid` is known to have exited. A process on another host counts as alive."""
    try:
        if host == socket.gethostname():
            os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class ChildProcess:
    """A child process that runs `target(connection, *args, **kwargs)`, and the parent's end of that connection.

    `target` must be a module-level function. Arguments and messages are pickled.
    """

    def __init__[**P](
        self, target: Callable[Concatenate[Connection, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            # The module's name only identifies the child in a process listing.
            command = [sys.executable, "-P", __file__, str(descriptor), target.__module__]
            # In its own process group, so that Ctrl-C reaches only the parent.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=[descriptor], process_group=0
            )
        self.send_message(sys.path)
        self.send_message((target, args, kwargs))

    def fileno(self) -> int:
        """Return a descriptor that is readable once the child has sent a message or has exited."""
        return self._connection.fileno()

    def send_message(self, message: object) -> None:
        """Send `message` to the child. If the child has exited, the next `receive_message` reports that."""
        with suppress(OSError):
            self._connection.send(message)

    def receive_message(self) -> Any:
        """Wait for the child's next message. Raise `EOFError` if the child exits first."""
        try:
            return self._connection.recv()
        except OSError as error:
            raise EOFError from error

    def wait_for_exit(self) -> int:
        """Wait until the child has exited, and return its exit status."""
        return self._process.wait()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Kill the child if it is still running, and release its descriptors."""
        with self._process, self._connection:
            self.kill()


def _exit_with_parent() -> None:
    # The parent never writes to this pipe, so the read returns only when the parent has exited.
    os.read(0, 1)
    os._exit(1)


def _run_target() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    # These errors mean that the parent has exited, so there is nothing to report to.
    with suppress(EOFError, BrokenPipeError):
        sys.path += [directory for directory in connection.recv() if directory not in sys.path]
        target, args, kwargs = connection.recv()
        target(connection, *args, **kwargs)
        return
    sys.exit(1)


if __name__ == "__main__":
    _run_target()

"""Commands in real processes, forked from one parent that has done the imports, which take most of a short run."""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
if CAN_FORK:
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(["preloaded"])


class Forked:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, variables):
        self._folder = Path(tempfile.mkdtemp(dir=Path.cwd().parent))
        for name in ("out", "err"):  # a signal may end the process before it has opened them
            (self._folder / name).touch()
        given = (list(map(str, arguments)), {**os.environ, **variables}, self._folder)
        self._process = _CONTEXT.Process(target=_run, args=given)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=240):
        self._process.join(timeout)
        assert self.returncode is not None, "it hangs"
        return self.returncode

    def communicate(self, timeout=240):
        self.wait(timeout)
        return tuple((self._folder / name).read_text() for name in ("out", "err"))


@contextlib.contextmanager
def forked(*arguments, **variables):
    """`lit-rl` with these arguments, or a function `module:name`. If the test leaves it running, it is ended."""
    if not CAN_FORK:
        pytest.skip("needs fork")
    process = Forked(arguments, variables)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _run(arguments, variables, folder):
    from lightning.pytorch.utilities import rank_zero_only

    from lit_rl.cli.main import main

    os.setsid()
    multiprocessing.set_start_method(None, force=True)  # as in a process of its own
    os.environ.clear()
    os.environ.update(variables)
    rank_zero_only.rank = int(variables.get("LOCAL_RANK", 0))  # Lightning reads it on import
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY), stream.fileno())
    sys.exit(pkgutil.resolve_name(arguments[0])() if ":" in arguments[0] else main(arguments))

"""Runs functions where the device is installed: in one process that serves all tests, or in one for each rank."""

import ast
import atexit
import contextlib
import functools
import inspect
import io
import logging
import multiprocessing
import os
import sys
import traceback
import types
import warnings
from pathlib import Path

import pytest
import torch
from _pytest.assertion.rewrite import rewrite_asserts
from helpers import free_port
from lightning.pytorch.utilities import rank_zero_only

from simulated import backend

TIMEOUT_SECONDS = 240


def on(*kinds):
    """Decorates a test, which then runs once on each kind of device."""

    def decorate(test):
        @functools.wraps(test)
        def on_device(device_kind, **arguments):
            return run(test, kind=device_kind, **arguments)

        own = inspect.signature(test).parameters.values()
        added = inspect.Parameter("device_kind", inspect.Parameter.KEYWORD_ONLY)
        on_device.__signature__ = inspect.Signature([*own, added])
        cases = [pytest.param(kind, marks=[pytest.mark.gpu] if kind == "gpu" else []) for kind in kinds]
        return pytest.mark.parametrize("device_kind", cases)(on_device)

    return decorate


def run(function, *args, kind="cuda", **kwargs):
    """The result of the function, with every Trainer on the device. If it raises, the test fails with its traceback."""
    if kind == "gpu":
        with backend.in_force(kind):
            return function(*args, **kwargs)
    server = _shared_server()
    server.ask(function, args, kwargs, kind)
    return server.answer()


def run_alone(function, *args, kind="cuda", **kwargs):
    """`run` in a new process, for a function that may leave the device unusable."""
    with contextlib.closing(_Server(kind)) as server:
        server.ask(function, args, kwargs, kind)
        return server.answer()


def on_two_ranks(function, *args, kind="cuda", **kwargs):
    """Both ranks' results. Every Trainer uses DDP."""
    if kind == "gpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    cluster = {"MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "NODE_RANK": "0"}
    with contextlib.closing(_Server(kind)) as first, contextlib.closing(_Server(kind)) as second:
        for rank, server in enumerate((first, second)):
            server.ask(function, args, kwargs, kind, LOCAL_RANK=str(rank), **cluster)
        return [first.answer(), second.answer()]


@functools.cache
def _shared_server():
    return _Server()


class _Server:
    def __init__(self, kind="cuda"):
        lacking = backend.missing()
        if lacking and kind != "gpu":
            pytest.skip(f"torch {torch.__version__} lacks {lacking[0]}, which the simulated device needs")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["preloaded"])  # the parent that `forking` uses too
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()
        atexit.register(self.close)

    def ask(self, function, args, kwargs, kind, **variables):
        place = (function.__module__, inspect.getfile(function), function.__name__)
        kwargs = {name: None if name == "monkeypatch" else value for name, value in kwargs.items()}
        self._pipe.send(((os.getcwd(), {**os.environ, **variables}, warnings.filters), (place, args, kwargs, kind)))

    def answer(self):
        try:
            if not self._pipe.poll(TIMEOUT_SECONDS):
                raise TimeoutError("the process of the simulated device hangs")
            result, failure, output = self._pipe.recv()
        except BaseException:  # it has died, or would answer the next test with this one's result
            self.close()
            _shared_server.cache_clear()
            raise
        print(output, end="")
        if failure is not None:
            pytest.fail(failure, pytrace=False)
        return result

    def close(self):
        self._process.kill()
        self._process.join()


def _serve(pipe):
    while True:
        try:
            surroundings, call = pipe.recv()
        except EOFError:
            return
        result, failure, output = None, None, io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output), warnings.catch_warnings():
            try:
                _adopt(*surroundings)
                result = _call(*call)
            except BaseException:  # pytest's own outcomes are no Exceptions
                failure = traceback.format_exc()
        pipe.send((result, failure, output.getvalue()))


def _adopt(folder, variables, filters):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    warnings.filters[:] = filters
    rank_zero_only.rank = int(variables.get("LOCAL_RANK", 0))  # Lightning reads it on import
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)


def _call(place, args, kwargs, kind):
    module, path, name = place
    function = inspect.unwrap(getattr(sys.modules.get(module) or _imported(module, path), name))
    with backend.in_force(kind), pytest.MonkeyPatch.context() as patch:
        return function(*args, **{name: patch if name == "monkeypatch" else value for name, value in kwargs.items()})


def _imported(name, path):
    """With pytest's assertions, which show their values."""
    source, module = Path(path).read_bytes(), types.ModuleType(name)
    rewrite_asserts(tree := ast.parse(source), source, path)
    module.__file__, sys.modules[name] = path, module
    exec(compile(tree, path, "exec"), vars(module))
    return module

"""Counts of launches, transfers and waits, by the line of lit_rl that caused them."""

import collections
import contextlib
import sys
import warnings

import lightning as L
import torch

from simulated.rules import RULES

WAITS = ("sync", "d2h", "h2d-blocking")  # the host waits for the device in each
LAUNCHES = ("kernel", "replay", "h2d-async", "h2d-blocking", "d2h")  # each is a call to the driver
PLUMBING = ("backend.devices", "backend.cuda_graphs", "backend.packing")  # their events count for their callers
_counters = []


class Events(collections.Counter):
    """Counts by `(kind, "file:line")`. The kinds are those of `WAITS` and `LAUNCHES`; `replay` is a graph's.

    A real GPU reports every wait as `sync`, and nothing else.
    """

    def of(self, *kinds, within=""):
        """Those of these kinds, in files whose path below lit_rl starts with `within`, which may be a tuple."""
        return Events({key: count for key, count in self.items() if key[0] in kinds and key[1].startswith(within)})


def note(kind):
    if RULES.recording is not None and kind in WAITS:
        raise RuntimeError(f"{kind} at {_source_line()} is not permitted while a graph is captured")
    if RULES.sync_debug_mode == "error" and kind in WAITS:
        raise RuntimeError("called a synchronizing CUDA operation")
    for events in _counters:
        events[kind, _source_line()] += 1


@contextlib.contextmanager
def counting():
    """Yields the `Events` of the block."""
    _counters.append(events := Events())
    try:
        with _real_waits_noted() if RULES.kind == "gpu" else contextlib.nullcontext():
            yield events
    finally:
        _counters[:] = [other for other in _counters if other is not events]


class CountUpdates(L.Callback):
    """The `events` from the end of update `start` to the end of update `stop`, collection and sampling included."""

    def __init__(self, start, stop):
        self._start, self._stop, self._stack, self._is_done = start, stop, contextlib.ExitStack(), False

    @property
    def events(self):
        assert self._is_done, f"the run did not go from update {self._start} to {self._stop}"
        return self._events

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self._start:
            self._events = self._stack.enter_context(counting())
        elif trainer.global_step == self._stop:
            self._stack.close()
            self._is_done = True

    def on_exception(self, *_):
        self._stack.close()

    def teardown(self, *_, **__):
        self._stack.close()


def _source_line():
    frame = sys._getframe(1)
    while frame is not None:
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package == "lit_rl" and module not in PLUMBING:
            return f"{module.replace('.', '/')}.py:{frame.f_lineno}"
        frame = frame.f_back
    return "elsewhere"


@contextlib.contextmanager
def _real_waits_noted():
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("always", ".*synchronizing CUDA operation")
        warnings.showwarning = lambda message, *_: "synchronizing CUDA operation" in str(message) and note("sync")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)

"""Steps a second of lit_rl and its peers. They take turns in slices, so that all meet the same noise."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import RECURRENT, WORKLOADS

SLICES = 10
NAMES = {"sb3": "SB3", "sbx": "SBX", "sbx-native": "SBX on native copies"}


def take_turns(row, sides, *arguments, slices=SLICES):
    """For each side: the seconds that its start took beyond its slices, and those of each later slice."""
    with contextlib.ExitStack() as stack:
        processes, seconds = {}, {side: [] for side in sides}
        for _ in range(2 + slices):
            for side in sides:
                if side in processes:
                    print(file=processes[side].stdin, flush=True)
                else:
                    errors = stack.enter_context(tempfile.TemporaryFile("w+"))
                    command = [sys.executable, Path(__file__).with_name("sides.py"), row, side, *arguments]
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
                    processes[side] = stack.enter_context(subprocess.Popen(command, **pipes))
                    processes[side].errors = errors
                if not (line := processes[side].stdout.readline()):
                    processes[side].errors.seek(0)
                    raise RuntimeError(f"{side} failed on {row}:\n{processes[side].errors.read()}")
                seconds[side].append(float(line))
        for process in processes.values():
            process.errors.seek(0)
            if "does not apply" in (said := process.errors.read()):
                raise RuntimeError(said)
    return {side: (sum(own[:2]) - 2 * statistics.median(own[2:]), own[2:]) for side, own in seconds.items()}


def ratio(ours, theirs):
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))


def _rounded(rate):
    return f"{rate:,.{0 if rate >= 100 else 1}f}"


def measure(options):
    rows = []
    for row in options.only or WORKLOADS:
        work, on_cpu = WORKLOADS[row], options.device == "cpu"
        peers = [peer for peer in work.peers if on_cpu or peer == "sb3"]
        timed = take_turns(row, [*peers, "default", "fast", *["floor"] * on_cpu], options.device, options.precision)
        rates = {side: _rounded(work.slice_steps / statistics.median(own)) for side, (_, own) in timed.items()}
        sbx = " (".join(filter(None, (rates.get("sbx"), "sbx-native" in rates and f"native: {rates['sbx-native']})")))
        cells = [work.name, rates.get("sb3", ""), sbx]
        for side in ("default", "fast"):
            over = (f"{ratio(timed[side][1], timed[peer][1]):.2f}× {NAMES[peer]}" for peer in peers)
            cells.append(f"**{rates[side]}**" + (f": {', '.join(over)}" if peers else ""))
        starts = " / ".join(
            f"{timed[side][0]:.0f}" if side in timed else "–" for side in ("sb3", "sbx", "default", "fast")
        )
        floor = f"{rates['floor']}: {ratio(timed['floor'][1], timed['fast'][1]):.2f}× fast" if on_cpu else ""
        rows.append([*cells, floor, starts])
        print(*rows[-1], sep=" | ", flush=True)
    return ["Work", "SB3", "SBX", "Default", "`--config fast`", "Products alone", "Starting (s)"], rows


def measure_recurrent(options):
    rows = []
    for row, work in RECURRENT.items():
        (_, theirs), (_, ours) = take_turns(row, ["sb3-contrib", "default"], options.device).values()
        rates = [_rounded(work.slice_steps / statistics.median(own)) for own in (theirs, ours)]
        rows.append([work.name, *rates, f"**{ratio(ours, theirs):.2f}×**"])
    return ["Work", "RecurrentPPO", "lit_rl, default path", "Ratio"], rows

"""The documented job script under a real SLURM of one node, in a network namespace that holds only the loopback."""

import concurrent.futures
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import submitit  # noqa: F401  # it closes logging's handlers, and within a test absl's would close pytest's capture
from helpers import CARTPOLE, CHECKOUT, assert_same_weights, cli, metrics, on_two_ranks, refuse, succeed

from lit_rl.sweeps import slurm as on_slurm

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
SLURM_CONF = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=node NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=node Default=YES State=UP
"""
# SLURM looks its addresses up in a way that finds none while 127.0.0.1 is the only one.
DAEMONS = """
set -e; cd {home}
hostname node; ip link set lo up; ip address add 127.0.0.2/8 dev lo
munged -F -f --key-file munge.key --socket {home}/munge.socket --pid-file munge.pid --seed-file munge.seed &
until test -S munge.socket; do sleep 0.1; done
slurmctld -D & slurmd -D -N node & touch started; wait
"""
RUN = [*CARTPOLE, "--config=ddp", "--trainer.devices=2", "--data.total_steps=4000", "--data.steps_per_epoch=400"]


def is_available():
    if not all(map(shutil.which, PROGRAMS)):
        return False
    return subprocess.run(["unshare", "--net", "--uts", "--pid", "--fork", "true"]).returncode == 0


@pytest.fixture(scope="module")
def slurm():
    """A function that runs one of SLURM's commands. All its processes end with their namespace."""
    if not is_available():
        pytest.skip("needs SLURM, and the right to make namespaces")
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        home.chmod(0o755)
        (home / "slurm.conf").write_text(SLURM_CONF.format(home=home))
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o400)
        variables = {**os.environ, "SLURM_CONF": str(home / "slurm.conf")}
        variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
        isolated = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with open(home / "log", "w") as log:
            daemons = subprocess.Popen(
                [*isolated, "sh", "-c", DAEMONS.format(home=home)], env=variables, stdout=log, stderr=log
            )

        def run(*command):
            inside = ["nsenter", f"--target={daemons.pid}", "--net", "--uts", *command]
            return subprocess.run(inside, env=variables, capture_output=True, text=True, timeout=300)

        try:
            until(lambda: (home / "started").exists() and "idle" in run("sinfo").stdout, home / "log", 60)
            yield run
        finally:
            daemons.kill()
            daemons.wait()


def until(condition, log, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, Path(log).read_text()
        time.sleep(0.2)


@pytest.mark.exhaustive
def test_the_documented_job_is_requeued_and_ends_as_if_it_never_was(slurm):
    script = re.search(r"#!/bin/bash\n#SBATCH.*?(?=```)", (CHECKOUT / "docs/runs.md").read_text(), re.S)[0]
    script = re.sub(r"--nodes=.*", "--nodes=1 --ntasks-per-node=2 --output=job.log --open-mode=append", script)
    Path("job.sh").write_text(re.sub(r"(?<=srun lit-rl fit ).*", lambda _: " ".join(map(repr, RUN)), script))
    job = slurm("sbatch", "--parsable", "job.sh").stdout.strip()
    until(lambda: list(Path().glob("runs/*/checkpoints/last.ckpt")), "job.log")
    slurm("scancel", "--signal=USR1", job)
    until(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job).stdout, "job.log")
    slurm("scontrol", "update", f"jobid={job}", "StartTime=now")
    until(lambda: re.search("JobState=(COMPLETED|FAILED)", slurm("scontrol", "show", "job", job).stdout), "job.log")
    said, (run,) = Path("job.log").read_text(), Path("runs").iterdir()
    assert "Stopped by SIGUSR1" in said and "Trained for 4,000 steps" in said and "Traceback" not in said, said
    on_two_ranks("fit", *RUN, "--run_dir=whole")
    assert_same_weights(run, "whole")
    assert metrics(run) == metrics("whole")


@pytest.mark.exhaustive
def test_srun_with_a_number_of_tasks_alone(slurm):
    ended = slurm("srun", "-n", "2", "lit-rl", "fit", *RUN, "--data.total_steps=80", "--run_dir=run")
    assert ended.returncode == 0 and ended.stdout.count("Trained for 80 steps") == 1, ended.stderr
    ended = slurm("srun", "-n", "1", "lit-rl", "fit", *RUN, "--run_dir=other")
    assert "--trainer.devices 1" in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_NNODES": "1"}, "set --trainer.devices 4 --trainer.num_nodes 1"),
        ({"SLURM_NTASKS": "4", "SLURM_NNODES": "2"}, "set --trainer.devices 2 --trainer.num_nodes 2"),
        ({"SLURM_NTASKS": "4", "SLURM_NNODES": "2", "SLURM_TASKS_PER_NODE": "3,1"}, "unevenly"),
    ],
)
def test_tasks_that_are_not_the_ranks_are_explained(variables, message, monkeypatch):
    monkeypatch.setattr(
        os, "environ", {**os.environ, "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", **variables}
    )
    assert message in refuse("fit", *RUN, "--run_dir=run") and not Path("run").exists()


def test_separate_tasks_are_separate_runs_and_an_unused_srun_is_not_remarked_on(monkeypatch, recwarn):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    succeed("fit", *CARTPOLE, "--run_dir=login")
    monkeypatch.setattr(os, "environ", {**os.environ, "SLURM_NTASKS": "4", "SLURM_PROCID": "3"})
    succeed("fit", *CARTPOLE, "--run_dir=task")
    assert metrics("task") == metrics("login") and not any("srun" in str(warning.message) for warning in recwarn)


@pytest.fixture
def stand_in(monkeypatch):
    """SLURM's commands as scripts. Each time that it is asked, job 7 has the next of the lines in `states`."""
    scripts = {
        "srun": "true",
        "scancel": "touch cancelled",
        "sbatch": "echo Submitted batch job 7",
        # A line holds the state in the accounts, and then `queued`, `gone` or `silent` for the queue.
        "squeue": "head -n 1 states > now; tail -n +2 states > rest; mv rest states\n"
        'case "$(cat now)" in *queued) echo 7;; *silent) exit 1;; esac',
        "sacct": 'echo "JobID|State|NodeList"; echo "7|$(cut -d, -f1 now)|node"',
    }
    Path("bin").mkdir()
    for name, script in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.setattr(on_slurm, "LONGEST_PAUSE", 0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
@pytest.mark.parametrize(
    "states",
    [
        ["SUSPENDED,queued", "SUSPENDED,silent", "REQUEUE_HOLD,silent", "NODE_FAIL,queued", "CANCELLED by 5,silent"],
        ["UNKNOWN,queued", "UNKNOWN,silent", "PREEMPTED,queued", "RESIZING,gone", "UNKNOWN,gone"],
    ],
)
def test_a_sweep_waits_for_a_job_until_slurm_is_done_with_it(states, stand_in):
    Path("states").write_text("".join(f"{line}\n" for line in states))
    Path("out/slurm").mkdir(parents=True)
    Path("out/slurm/7_0_result.pkl").write_text("of another cluster's job")
    status, out, _ = cli("sweep", *CARTPOLE, "--out=out", "--slurm={time: 10}")
    assert status == 1 and f"SLURM ended it: {states[-1].partition(',')[0]}." in out
    assert Path("states").read_text() == "" and not Path("cancelled").exists()


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_a_submitted_job_resumes_a_run_with_the_user_s_own_module(stand_in):
    on_node = 'cp "$1" job.sh; SLURM_JOB_ID=7 bash job.sh > node.log 2>&1 &'
    Path("bin/sbatch").write_text(f"#!/bin/sh\n{on_node}\necho Submitted batch job 7\n")
    Path("bin/srun").write_text(f'#!/bin/sh\nwhile [ "$1" != "{sys.executable}" ]; do shift; done\nexec "$@"\n')
    Path("bin/squeue").write_text("#!/bin/sh\nsleep 1; grep -qs 'Exiting after\\|Traceback' node.log || echo 7\n")
    for steps in (80, 120):
        Path("node.log").unlink(missing_ok=True)
        succeed(
            "sweep", *CARTPOLE, "--data.env=tasks:Peak-v0", f"--data.total_steps={steps}", "--out=out", "--slurm={}"
        )
        assert metrics("out/as-given/seed-0")[-1]["env_steps"] == steps


@pytest.mark.exhaustive
def test_a_sweep_goes_to_the_cluster_and_a_requeued_run_ends_as_if_it_never_was(slurm):
    flags = [*CARTPOLE, "--data.total_steps=6000", "--data.steps_per_epoch=400"]
    sweep = ["lit-rl", "sweep", *flags, "--vary=data.env=CartPole-v1,Nothing-v0", "--out=out"]
    assert "partition" in slurm(*sweep, "--slurm={partition: none}").stderr
    with concurrent.futures.ThreadPoolExecutor() as pool:
        submitted = pool.submit(slurm, *sweep, "--slurm={partition: all, time: 10}")
        until(lambda: list(Path().glob("out/*/*/checkpoints/last.ckpt")) or submitted.done(), "out")
        job = next(line for line in slurm("squeue", "--noheader", "--format=%i").stdout.split() if line.endswith("_0"))
        slurm("scancel", "--signal=USR1", job)
        until(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job).stdout, "out")
        slurm("scontrol", "update", f"jobid={job}", "StartTime=now")
        ended = submitted.result()
    assert ended.returncode == 1 and "Finished 1 of 2" in ended.stdout and "Unknown environment" in ended.stdout
    (run,) = Path().glob("out/*cartpole*/seed-0")
    assert "Stopped by SIGUSR1" in run.with_suffix(".log").read_text()
    succeed("fit", *flags, "--run_dir=whole")
    assert_same_weights(run, "whole")

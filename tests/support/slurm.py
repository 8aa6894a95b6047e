"""A real one-node Slurm on loopback ports, with its own daemons, key and state in a temporary folder."""

import getpass
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import require_program
from tests.support.server import free_port
from tests.support.waiting import wait_for

_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=cancel
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def _program(name):
    return require_program(name, search=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


class Slurm:
    """Commands get this process's environment, which Slurm passes on to their jobs.

    The node claims `CPUS` processors. A job in the partition `urgent` pre-empts others if it needs theirs.
    """

    CPUS = 16

    def __init__(self):
        self._programs = {name: _program(name) for name in ("munged", "slurmctld", "slurmd")}
        require_program("sbatch")
        self._daemons = []
        # Not under pytest's folder, whose paths are too long for a socket.
        self._folder = Path(tempfile.mkdtemp(prefix="stepwatch-slurm-"))
        self.variables = {"SLURM_CONF": str(self._folder / "slurm.conf")}

    def start(self):
        folder, host = self._folder, socket.gethostname().partition(".")[0]
        for name in ("state", "spool"):
            (folder / name).mkdir()
        ports = {"controller_port": free_port(), "node_port": free_port()}
        (folder / "slurm.conf").write_text(
            _CONFIG.format(folder=folder, host=host, user=getpass.getuser(), cpus=self.CPUS, **ports)
        )
        (folder / "munge.key-file").write_bytes(secrets.token_bytes(128))
        files = [
            f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        # Forced, since munged wants a socket that everyone can reach, and this one is only its owner's.
        self._launch("munged", "--foreground", "--force", *files)
        self._wait_for((folder / "munge.socket").exists, "munged")
        self._launch("slurmctld", "-D")
        self._launch("slurmd", "-D")
        self._wait_for(
            lambda: self.run("sinfo", "-h", "-N", "-p", "main", "-o", "%t", check=False) == "idle", "Slurm"
        )
        return self

    def _launch(self, name, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [self._programs[name], *arguments]
            self._daemons.append(subprocess.Popen(command, env=self.environment(), stdout=log, stderr=log))

    def _wait_for(self, condition, what):
        def holds():
            assert all(daemon.poll() is None for daemon in self._daemons), (self._folder / "log").read_text()
            return condition()

        wait_for(holds, f"{what} to start", timeout=120)

    def environment(self, **variables):
        """Without the variables of a real job or cluster that the tests may be running in."""
        prefixes = ("SLURM_", "SBATCH_", "SRUN_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
        return {**inherited, **self.variables, **{name: str(value) for name, value in variables.items()}}

    def run(self, *command, check=True, **variables):
        """The output of a command such as `srun`, `scancel` or `scontrol`."""
        done = subprocess.run(
            list(map(str, command)),
            env=self.environment(**variables),
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def submit(self, script, *options, folder, **variables):
        """Queue a shell script, or a command's words, to run in `folder`. Gives the job's id.

        Its output goes to `slurm-ID.out` there.
        """
        script = script if isinstance(script, str) else shlex.join(map(str, script))
        options = ("--parsable", f"--chdir={folder}", "--open-mode=append", *options)
        return self.run("sbatch", *options, f"--wrap={script}", **variables)

    def state(self, job):
        """Such as RUNNING, COMPLETED or TIMEOUT."""
        return self.run("squeue", "-h", "--states=all", "-j", job, "-o", "%T")

    def wait_for_state(self, job, *states, timeout=240):
        wait_for(lambda: self.state(job) in states, f"job {job} to be {' or '.join(states)}", timeout)

    def requeue(self, job):
        self.run("scontrol", "requeue", job)
        self.hasten(job)

    def hasten(self, job):
        """Spare a requeued job the two minutes that Slurm makes it wait."""
        self.wait_for_state(job, "PENDING")
        # Not at once: the node refuses a job's credential in the second in which it revoked the last.
        self.run("scontrol", "update", f"jobid={job}", "starttime=now+2")

    def clear(self):
        """End every job of this cluster."""
        if jobs := self.run("squeue", "-h", "-o", "%i").split():
            self.run("scancel", *jobs, check=False)
            wait_for(lambda: not self.run("squeue", "-h"), "the jobs to end", timeout=120)

    def close(self):
        for daemon in reversed(self._daemons):
            daemon.terminate()
            daemon.wait(60)
        shutil.rmtree(self._folder, ignore_errors=True)

#!/usr/bin/env -S python3 -BS
"""The cluster behind the stand-ins: it places, runs and ends jobs. There is no daemon."""

from __future__ import annotations

import fcntl
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import diary

NODES = ("node1", "node2", "node3", "node4")
CORES = 4


class Job:
    """A job asks for chunks of cores, each of which must be on one node."""

    def __init__(self, name: str, command: list[str], seconds: int) -> None:
        self.number = 0
        self.name = name
        self.command = command
        self.seconds = seconds
        self.chunks = [1]
        self.scatter = False
        self.lines_per_chunk = 1
        self.reservation = ""
        self.submitted = time.time()
        self.started = 0.0
        self.deferred = False
        self.held = False
        self.suspended = False
        self.archived = False
        self.hosts: list[str] = []
        self.pid = 0
        self.status: int | None = None
        # Why the system ended it: cancel, walltime, memory or node.
        self.cause = ""

    @property
    def finished(self) -> bool:
        return self.status is not None or (bool(self.cause) and not self.hosts)

    @property
    def running(self) -> bool:
        return bool(self.hosts) and not self.finished

    def place(self, free: dict[str, int]) -> list[str]:
        """A host for each chunk, or none if there is no room."""
        free = dict(free)
        hosts: list[str] = []
        for cores in self.chunks:
            roomy = [n for n in NODES if free[n] >= cores and not (self.scatter and n in hosts)]
            if not roomy:
                return []
            hosts.append(roomy[0])
            free[roomy[0]] -= cores
        return hosts

    @property
    def possible(self) -> bool:
        return bool(self.place(dict.fromkeys(NODES, CORES)))

    def send(self, number: int) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def end(self, cause: str) -> None:
        if not self.finished and not self.cause:
            self.cause = cause
            self.send(signal.SIGTERM if cause in ("cancel", "walltime") else signal.SIGKILL)
            self.send(signal.SIGCONT)


Jobs = dict[int, Job]


def state_path(name: str) -> str:
    return os.path.join(os.environ["STAND_IN_STATE"], name)


def save(name: str, contents: bytes) -> None:
    """All at once, since a command that takes too long is killed."""
    with open(state_path("stand-in.draft"), "wb") as file:
        file.write(contents)
    os.replace(state_path("stand-in.draft"), state_path(name))


@contextmanager
def locked() -> Iterator[Jobs]:
    with open(state_path("stand-in.lock"), "ab") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        jobs: Jobs = {}
        with suppress(FileNotFoundError), open(state_path("stand-in.jobs"), "rb") as file:
            jobs = pickle.load(file)
        yield jobs


@contextmanager
def opened() -> Iterator[Jobs]:
    """Locks the jobs. Afterwards, starts those that can start, and saves them."""
    with locked() as jobs:
        yield jobs
        for job in jobs.values():
            is_early = job.reservation and not diary.is_open(job.reservation)
            if not (job.hosts or job.finished or job.held or job.deferred or is_early):
                job.hosts = job.place(free_cores(jobs))
                if job.hosts:
                    job.pid, job.started = start(job), time.time()
        save("stand-in.jobs", pickle.dumps(jobs))


def free_cores(jobs: Jobs) -> dict[str, int]:
    free = dict.fromkeys(NODES, CORES)
    for job in jobs.values():
        if job.running:
            for host, cores in zip(job.hosts, job.chunks):
                free[host] -= cores
    return free


def submit(job: Job) -> int:
    with opened() as jobs:
        job.number = max(jobs, default=0) + 1
        jobs[job.number] = job
    return job.number


def find(jobs: Jobs, identifier: str) -> Job | None:
    return jobs.get(int(identifier.split(".")[0]))


def clock(job: Job) -> str:
    return f"{job.seconds // 3600:02}:{job.seconds // 60 % 60:02}:{job.seconds % 60:02}"


def environment(job: Job) -> dict[str, str]:
    """The variables of all three systems, which do not clash."""
    node_file = state_path(f"stand-in.{job.number}.nodes")
    with open(node_file, "w") as file:
        file.writelines(f"{host}\n" * job.lines_per_chunk for host in job.hosts)
    shares = " ".join(f"{host} {cores}" for host, cores in zip(job.hosts, job.chunks))
    kept = {n: os.environ[n] for n in ("PATH", "HOME", "STAND_IN_STATE") if n in os.environ}
    return {**kept, "PBS_NODEFILE": node_file, "LSB_MCPU_HOSTS": shares}


def start(job: Job) -> int:
    """Leaves a process behind that runs the job and records its end. Returns the job's pid."""
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        with open(reader) as pipe:
            return int(pipe.readline())
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(null, stream)
        os.chdir("/")
        if not (pid := os.fork()):
            become(job)
        os.setpgid(pid, pid)
        os.write(writer, b"%d\n" % pid)
        supervise(job, pid)
    finally:
        os._exit(0)


def on_record(jobs: Jobs, job: Job, pid: int) -> Job | None:
    """If the command that started it was killed before it saved that, its number may be another's."""
    saved = jobs.get(job.number)
    return saved if saved and saved.pid == pid else None


def become(job: Job) -> None:
    """The lock is free once that command has saved the jobs, or has died."""
    try:
        with locked() as jobs:
            is_wanted = on_record(jobs, job, os.getpid())
        if is_wanted:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(job.command[0], job.command, environment(job))
    finally:
        os._exit(127)


def supervise(job: Job, pid: int) -> None:
    def out_of_time(*_: object) -> None:
        with opened() as jobs:
            if saved := on_record(jobs, job, pid):
                saved.end("walltime")

    signal.signal(signal.SIGALRM, out_of_time)
    minute = float(os.environ.get("STAND_IN_MINUTE", "60"))
    signal.setitimer(signal.ITIMER_REAL, job.seconds * minute / 60)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    with opened() as jobs:
        if saved := on_record(jobs, job, pid):
            saved.send(signal.SIGKILL)
            saved.status = status if status >= 0 else 128 - status


def options(words: list[str], flags: str) -> tuple[dict[str, list[str]], list[str]]:
    """Options, of which all but `flags` take a value, and the words that follow them."""
    found: dict[str, list[str]] = {}
    words = list(words)
    while words and words[0].startswith("-") and (name := words.pop(0)) != "--":
        found.setdefault(name, []).append("" if name in flags.split() else words.pop(0))
    return found, words


def run_on(host: str, command: list[str]) -> int:
    if host not in os.environ["LSB_MCPU_HOSTS"].split():
        return fail(f'host "{host}" is not a node in the job', 255)
    os.execvp(command[0], command)


def fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def serve(commands: dict[str, Callable[[list[str]], int]]) -> None:
    """Acts as the command by whose name this program was run."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(commands[os.path.basename(sys.argv[0])](sys.argv[1:]))


def operate(event: str, identifier: str) -> None:
    if event == "begin":
        with diary.opened() as reservations:
            reservations[identifier]["start"] = time.time()
        return
    with opened() as jobs:
        job = jobs[int(identifier.split(".")[0])]
        if event == "archive":
            job.archived = True
        elif event == "forget":
            del jobs[job.number]
        else:
            job.end(event)


if __name__ == "__main__":
    # Jobs are saved as instances of this module's class, not of `__main__`'s.
    import cluster

    cluster.operate(*sys.argv[1:])

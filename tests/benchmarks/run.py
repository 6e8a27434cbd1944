"""Runs the benchmarks, and prints each figure beside its peer's from the same run. Started by tests/bench."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import cold_start
import dashboards
import diagnosis
import engines
import forwarding
import inputs
import many_tasks
import nodes
import reports
import rules
import scale
import year
from measuring import AGENT, GRIDSCOPE, adstash_ads_per_second, measure, p95, verdict

IMPORTED_JOBS = 200_000


@cache
def repeated(work: Path) -> Path:
    inputs.write_repeated(work / "repeated")
    return work / "repeated"


@cache
def distinct(work: Path) -> Path:
    inputs.write_distinct(work / "distinct", IMPORTED_JOBS)
    os.sync()
    return work / "distinct"


def ads(work: Path) -> None:
    names = ["ClusterId", "JobStatus", "RequestMemory", "MemoryUsage"]
    ours, theirs = [], []
    for _ in range(7):
        ours.append(measure(AGENT, "ads", repeated(work), "--af", *names))
        theirs.append(measure("condor_history", "-file", repeated(work), "-af:t", *names))
    assert ours[0].output.splitlines() == theirs[0].output.splitlines()[::-1], "the outputs differ"
    our_cpu, their_cpu = (median(run.cpu_seconds for run in runs) for runs in (ours, theirs))
    peak = max(run.peak_mib for run in ours)
    print(f"  gridscope-agent ads  {our_cpu:.3f} s of CPU, {peak:.1f} MiB")
    print(f"  condor_history -af   {their_cpu:.3f} s of CPU, {theirs[0].peak_mib:.1f} MiB")
    print(f"  {their_cpu / our_cpu:.1f} times; target 10 times in under 30 MiB: {verdict(their_cpu >= 10 * our_cpu and peak < 30)}")


def import_(work: Path) -> None:
    runs, rates = [], []
    for _ in range(3):
        shutil.rmtree(work / "data", ignore_errors=True)
        runs.append(measure(GRIDSCOPE, "import", distinct(work), "--data", work / "data", "--format", "json"))
        assert json.loads(runs[-1].output)["newJobs"] == IMPORTED_JOBS
        rates.append(adstash_ads_per_second(repeated(work)))
    wall, cpu = median(run.wall_seconds for run in runs), median(run.cpu_seconds for run in runs)
    disk = sum(path.stat().st_size for path in (work / "data").rglob("*") if path.is_file())
    ratio = IMPORTED_JOBS / wall / median(rates)
    print(f"  gridscope import     {IMPORTED_JOBS / wall:,.0f} jobs/s, durable and searchable: {wall:.2f} s, {cpu:.2f} s of CPU,")
    print(f"                       {max(run.peak_mib for run in runs):.0f} MiB, {disk / IMPORTED_JOBS:,.0f} bytes on disk a job")
    print(f"  condor_adstash       {median(rates):,} ads/s, converting only")
    print(f"  {ratio:.1f} times ({ratio * wall / cpu:.1f} times in CPU time); target 10 times: {verdict(ratio >= 10)}")


def summary(work: Path) -> None:
    if not (work / "data").exists():
        measure(GRIDSCOPE, "import", distinct(work), "--data", work / "data")
    # With no gateway running, each command opens the store itself and has nothing cached.
    runs = [measure(GRIDSCOPE, "status", inputs.BIG_TASK, "--data", work / "data", "--format", "json") for _ in range(21)]
    assert json.loads(runs[0].output)["size"] == inputs.TASK_JOBS
    wanted = f'CRAB_ReqName == "{inputs.BIG_TASK}"'
    peer = measure("condor_history", "-file", distinct(work), "-constraint", wanted, "-af", "CRAB_Id", "JobExitCode")
    assert len(peer.output.splitlines()) == inputs.TASK_JOBS
    ours = median(run.wall_seconds for run in runs)
    print(f"  gridscope status     {1000 * ours:.0f} ms for the whole command, uncached, among {IMPORTED_JOBS:,} jobs")
    print(f"  condor_history       {1000 * peer.wall_seconds:,.0f} ms to list the same jobs")
    print(f"  {peer.wall_seconds / ours:.0f} times; target 150 ms: {verdict(ours <= 0.15)}")


@contextmanager
def monitored_pool(work: Path) -> Iterator[tuple[dict[str, str], urllib.request.Request]]:
    """A real pool under `gridscope up`: the environment for its tools, and a request for its jobs' states."""
    start_pool, daemons = inputs.HTCONDOR / "start-pool", os.environ["GRIDSCOPE_TEST_CONDOR"]
    work.chmod(0o755)
    subprocess.run([start_pool, daemons, work / "pool"], check=True, stdout=subprocess.DEVNULL)
    environment = {"CONDOR_CONFIG": f"{work}/pool/condor_config", "PATH": f"{daemons}/bin:/usr/bin:/bin:/usr/sbin"}
    command = [GRIDSCOPE, "up", "--data", work / "live", "--listen", "127.0.0.1:0"]
    gateway = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        assert gateway.stdout
        url, token = (gateway.stdout.readline().split()[1] for _ in range(2))
        query = json.dumps({"query": "{ jobs { nodes { schedulerId state } } }"}).encode()
        yield environment, urllib.request.Request(f"{url}/graphql", query, {"Authorization": f"Bearer {token}"})
    finally:
        gateway.terminate()
        gateway.wait()
        subprocess.run([start_pool, "--stop", work / "pool"], check=True)


def latency(work: Path) -> None:
    if os.geteuid() != 0:
        print("  skipped: a real pool needs root")
        return
    with monitored_pool(work) as (environment, request):

        def tool(*command: str, stdin: str = "") -> str:
            options: dict[str, Any] = dict(env=environment, cwd=work, user="alice", group="alice", text=True)
            return subprocess.run(command, input=stdin, capture_output=True, check=True, **options).stdout

        def states() -> dict[str, str]:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
                return {job["schedulerId"]: job["state"] for job in json.load(answer)["data"]["jobs"]["nodes"]}

        tool("condor_submit", stdin="executable = /bin/true\nrequirements = false\nqueue 30\n")
        pauses, ours, theirs = random.Random(1), [], []
        for action, state, status in (("condor_hold", "held", "5"), ("condor_release", "pending", "1")):
            for job in (f"1.{proc}" for proc in range(30)):
                time.sleep(pauses.random())
                began = time.perf_counter()
                tool(action, job)
                assert tool("condor_q", job, "-af", "JobStatus").strip() == status
                theirs.append(time.perf_counter() - began)
                while states().get(job) != state:
                    assert time.perf_counter() - began < 60, "the change never showed"
                    time.sleep(0.01)
                ours.append(time.perf_counter() - began)
    print(f"  gridscope up         {median(ours):.2f} s, p95 {p95(ours):.2f} s, from starting a hold or release to seeing it")
    print(f"  asking the schedd    {median(theirs):.2f} s, p95 {p95(theirs):.2f} s")
    print(f"  target 5 s (p95): {verdict(p95(ours) <= 5)}")


def forward(work: Path) -> None:
    forwarding.run(work / "forward", adstash_ads_per_second(repeated(work)))


def main() -> None:
    benchmarks = {
        "ads": ads,
        "import": import_,
        "summary": summary,
        "errors": lambda work: diagnosis.errors(work / "errors"),
        "verdict": lambda work: diagnosis.large_array(work / "verdict"),
        "latency": latency,
        "forward": forward,
        "queue": lambda work: cold_start.run(work / "queue"),
        "dashboards": lambda work: dashboards.run(work / "demo"),
        "sampler": lambda work: nodes.sampler(work / "sampler"),
        "archive": lambda work: nodes.archive(work / "archive"),
        "report": lambda work: reports.run(work / "report"),
        "rules": rules.run,
        "scale": scale.scale,
        "engines": engines.engines,
        "tasks": many_tasks.run,
        "year": year.embedded,
        "year-opensearch": year.on_opensearch,
    }
    chosen = sys.argv[1:] or list(benchmarks)
    if not set(chosen) <= set(benchmarks):
        sys.exit(f"usage: tests/bench [{'] ['.join(benchmarks)}]")
    with tempfile.TemporaryDirectory() as work:
        for name in chosen:
            print(name, flush=True)
            benchmarks[name](Path(work))


if __name__ == "__main__":
    main()

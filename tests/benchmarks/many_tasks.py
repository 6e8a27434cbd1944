"""An import of Slurm accounting in which each job is a task, and the task list and the search on the result."""

import json
import os
import time
from pathlib import Path

import large_grid
from measuring import GRIDSCOPE, measure, verdict
from scale import disk_bytes, setting

USERS = 500
YEAR = 365 * 86_400
LIST = "{{ tasks(first: 25{}) {{ totalCount(upTo: 1001) nodes {{ id name user state size lastRetry {{ failed }} }} }} }}"
QUERIES = {
    "everyone's tasks": LIST.format(""),
    "one person's tasks": LIST.format(', filter: { user: ["u7"] }'),
    "a search for a task": '{ search(text: "123457") { name } }',
    "a search with many matches": '{ search(text: "12") { name } }',
    "a search with none": '{ search(text: "nothing") { name } }',
}


def write_accounting(path: Path, jobs: int) -> None:
    first = int(time.time()) - YEAR - 86_400
    with path.open("w") as file:
        file.write("JobID|User|State|ExitCode|Start|ElapsedRaw|NCPUS\n")
        for job in range(1, jobs + 1):
            outcome = "COMPLETED|0:0" if job % 10 else "FAILED|1:0"
            file.write(f"{job}|u{job % USERS}|{outcome}|{first + job * YEAR // jobs}|{600 + job % 3000}|{1 + job % 8}\n")
    os.sync()


def run(work: Path) -> None:
    jobs, data = int(setting("TASKS", 10e6)), work / "tasks"
    write_accounting(work / "sacct", jobs)
    imported = measure(GRIDSCOPE, "import", work / "sacct", "--data", data, "--format", "json")
    assert json.loads(imported.output)["newJobs"] == jobs
    ratio = imported.written_bytes / disk_bytes(data)
    print(f"  {jobs:,} made-up jobs imported at {jobs / imported.wall_seconds:,.0f} a second, in {imported.peak_mib:,.0f} MiB")
    print(f"  {imported.written_bytes / 1e9:.1f} GB written, {ratio:.2f} times the store; target 3: {verdict(ratio < 3)}", flush=True)
    with large_grid.gateway(data) as gateway:
        gateway.await_summaries()
    with large_grid.gateway(data) as gateway:
        time.sleep(5)
        for name, query in QUERIES.items():
            began = time.perf_counter()
            gateway.ask(query)
            seconds = time.perf_counter() - began
            print(f"  {name:28} {1000 * seconds:6,.0f} ms; target 200 ms: {verdict(seconds < 0.2)}")

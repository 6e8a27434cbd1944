"""How long a diagnosis takes: of many failed jobs with their files, and of a very large array. The jobs are made up."""

import getpass
import json
import time
from pathlib import Path
from statistics import median

from measuring import GRIDSCOPE, measure, verdict

FAILED_JOBS = 10_000
ARRAY_JOBS = 1_000_000
COLUMNS = "JobID|JobIDRaw|User|State|ExitCode|Submit|Start|ElapsedRaw|NCPUS|NodeList"
NOISE = "".join(f"event {index}: 0 errors, chi2 = {index}.5\n" for index in range(100))
TRACEBACK = 'Traceback (most recent call last):\n  File "/srv/fit.py", line {line}, in <module>\n    fit()\n{error}\nwrapper: exit 1\n'
ERRORS = ["KeyError: 'sample_{}'", "ValueError: {} is out of range", "FileNotFoundError: [Errno 2] No such file or directory: '/eos/run3/{}.root'"]


def import_table(work: Path, header: str, rows: list[str]) -> Path:
    (work / "sacct").write_text("\n".join([header, *rows, ""]))
    measure(GRIDSCOPE, "import", work / "sacct", "--data", work / "data")
    return work / "data"


def errors(work: Path) -> None:
    (work / "logs").mkdir(parents=True)
    start = int(time.time()) - 600
    rows = []
    for index in range(FAILED_JOBS):
        error = TRACEBACK.format(line=index % 3 + 1, error=ERRORS[index % 3].format(index))
        (work / f"logs/slurm-7_{index}.out").write_text(NOISE + error)
        rows.append(f"7_{index}|{index + 8}|{getpass.getuser()}|FAILED|1:0|{start - 60}|{start}|600|1|n{index % 97}|{work}/logs")
    data = import_table(work, f"{COLUMNS}|WorkDir", rows)
    runs = [measure(GRIDSCOPE, "why", "7", "--data", data, "--format", "json") for _ in range(5)]
    assert sorted(cause["jobs"] for cause in json.loads(runs[0].output)["causes"] if cause["error"]) == [3333, 3333, 3334]
    peers = [measure("sh", "-c", f"cd {work}/logs && grep -h Error: * | sort | uniq -c") for _ in range(5)]
    ours, theirs = (median(run.wall_seconds for run in each) for each in (runs, peers))
    print(f"  gridscope why        {ours:.2f} s for {FAILED_JOBS:,} failed jobs with their files, {max(run.peak_mib for run in runs):.0f} MiB")
    print(f"  grep, sort and uniq  {theirs:.2f} s")
    print(f"  {ours / theirs:.1f} times as long; target 2 s: {verdict(ours < 2)}")


def large_array(work: Path) -> None:
    work.mkdir()
    start = int(time.time()) - 290_000
    rows = []
    for index in range(ARRAY_JOBS):
        ending = f"FAILED|{1 + index % 7}:0" if index % 10 == 0 else "COMPLETED|0:0"
        rows.append(f"7_{index}|{index + 8}|ada|{ending}|{start - 10_000}|{start + index // 4}|600|1|n{index % 997}")
    data = import_table(work, COLUMNS, rows)
    runs = [measure(GRIDSCOPE, "why", "7", "--data", data, "--format", "json") for _ in range(3)]
    assert sum(cause["jobs"] for cause in json.loads(runs[0].output)["causes"] if cause["kind"] == "failure") == ARRAY_JOBS // 10
    peer = measure("awk", "-F|", '$4 == "FAILED" { count[$5 $10]++ } END { print length(count) }', work / "sacct")
    ours = median(run.cpu_seconds for run in runs)
    print(f"  gridscope why        {ours:.2f} s of CPU for {ARRAY_JOBS:,} jobs on 997 nodes, a tenth failed with 7 codes")
    print(f"  awk, only counting   {peer.cpu_seconds:.2f} s of CPU")
    print(f"  {ours / peer.cpu_seconds:.1f} times as long; target 3 s: {verdict(ours < 3)}")

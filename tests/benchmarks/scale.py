"""The largest experiments' load on one gateway."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import growth
import large_grid
from large_grid import Gateway, Grid, Run, Seen, generated
from measuring import p95, verdict

WARM_UP_SECONDS = 70
JOBS_A_DAY, ATTEMPTS_A_DAY, NODES = 2e6, 2.16e6, 5000


def setting(name: str, default: float) -> float:
    return float(os.environ.get(f"GRIDSCOPE_BENCH_{name}", default))


@dataclass
class Filled:
    attempts: int
    durable_seconds: float
    searchable_seconds: float
    mib: float


def disk_bytes(folder: Path) -> int:
    return int(subprocess.run(["du", "-sb", folder], capture_output=True).stdout.split()[0])


def fill(gateway: Gateway, work: Path, grid: Grid) -> Filled:
    durable, searchable = gateway.fill(generated(work, "past", grid))
    mib, attempts, running = gateway.vitals()[1], gateway.count("attempts"), gateway.count("jobs", "state: [running]")
    print(f"  {attempts:,} simulated attempts, {running:,} of them running")
    print(f"    loading them       {attempts / durable:,.0f} a second durable, {attempts / searchable:,.0f} searchable; {mib:,.0f} MiB", flush=True)
    print(f"    their summaries    are complete {gateway.await_summaries():.0f} s later", flush=True)
    return Filled(attempts, durable, searchable, mib)


def under_load(work: Path, grid: Grid, seconds: int) -> tuple[Seen, float]:
    """Returns what was seen, and the bytes by which the store grows in a day."""
    whole_hour = grid.anchor // 3600 * 3600 - 3600
    with tempfile.TemporaryDirectory(dir=work) as folder:
        data = Path(folder)
        with large_grid.gateway(data) as gateway:
            filled, people = fill(gateway, work, grid), gateway.people(grid.anchor)
        print(f"    on disk            {disk_bytes(data) / filled.attempts:,.0f} bytes an attempt")
        large_grid.add_past_readings(data, work, grid)
        before = growth.content(data, whole_hour)
        with large_grid.gateway(data) as gateway:
            seen = Run(gateway, WARM_UP_SECONDS, seconds).with_people(people).play(grid)
        return seen, growth.bytes_a_day(before, growth.content(data, whole_hour), *(grid.share * it for it in (JOBS_A_DAY, ATTEMPTS_A_DAY, NODES)))


def cores(seen: Seen, first: int = 0, last: int = -1) -> float:
    (began, before, *_), (ended, after, *_) = seen.process[first], seen.process[last]
    return (after - before) / (ended - began)


def written_per_second(seen: Seen, first: int = 0, last: int = -1) -> float:
    (began, *_, before), (ended, *_, after) = seen.process[first], seen.process[last]
    return (after - before) / (ended - began)


def times(entries: list[tuple[float, ...]] | list[tuple[float, float]] | list[tuple[float, float, str]]) -> list[float]:
    return [entry[1] for entry in entries]


def report(seen: Seen) -> None:
    answers = times(seen.answers)
    print(f"    a job's end shows  after {median(times(seen.delays)):.1f} s, p95 {p95(times(seen.delays)):.1f} s")
    print(f"    a node's sample    is durable after {p95(times(seen.samples)):.2f} s (p95), of {len(seen.samples):,}")
    print(f"    the gateway takes  {cores(seen):.2f} cores and {max(entry[2] for entry in seen.process):,.0f} MiB")
    print(f"    pages' questions   {1000 * median(answers):,.0f} ms, p95 {1000 * p95(answers):,.0f} ms, of {len(answers):,}; by their total time:")
    for name, own in sorted(seen.by_question().items(), key=lambda it: -sum(it[1]))[:8]:
        print(f"      {name:34} {len(own):5} times, {1000 * median(own):6,.0f} ms, p95 {1000 * p95(own):6,.0f} ms", flush=True)


def scale(work: Path) -> None:
    grid = Grid(int(time.time()), setting("SHARE", 1), setting("DAYS", 0) or None)
    seen, bytes_a_day = under_load(work, grid, int(setting("SECONDS", 720)))
    report(seen)
    quarter = len(seen.process) // 4
    for first in range(0, 4 * quarter, quarter):
        within = seen.process[first : first + quarter]
        delays, answers = ([it[1] for it in entries if within[0][0] <= it[0] <= within[-1][0]] for entries in (seen.delays, seen.answers))
        print(
            f"    from {within[0][0]:4.0f} s on     {cores(seen, first, first + quarter - 1):.2f} cores, {max(it[2] for it in within):,.0f} MiB,"
            f" {written_per_second(seen, first, first + quarter - 1) / 1e6:.1f} MB/s written, {max(it[3] for it in within)} open files; p95 {p95(delays):.1f} s to show, {1000 * p95(answers):,.0f} ms to answer"
        )
    written = written_per_second(seen) / 1e6
    print(f"  {written:.1f} MB/s written; target 5: {verdict(written < 5)}")
    print(f"  {bytes_a_day / 1e9:.1f} GB more a day; target 15: {verdict(bytes_a_day < 15e9)}")
    print(f"  target 2 s to show: {verdict(p95(times(seen.delays)) <= 2)}")
    print(f"  target 0.5 cores: {verdict(cores(seen) <= 0.5)}; 1.25 GiB: {verdict(max(it[2] for it in seen.process) <= 1280)}")

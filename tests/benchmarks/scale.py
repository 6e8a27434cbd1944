"""The largest experiments' load on one gateway."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import large_grid
from large_grid import Gateway, Grid, Run, Seen, generated
from measuring import p95, verdict

WARM_UP_SECONDS = 70


def setting(name: str, default: float) -> float:
    return float(os.environ.get(f"GRIDSCOPE_BENCH_{name}", default))


@dataclass
class Filled:
    attempts: int
    durable_seconds: float
    searchable_seconds: float
    mib: float


@dataclass
class Loaded:
    """One store, from empty to under the live load."""

    filled: Filled
    bytes_an_attempt: float
    # By page, all its questions in turn, just after a start and with no other load.
    page_seconds: dict[str, float]
    seen: Seen
    grown_bytes: int = 0


def disk_bytes(folder: Path) -> int:
    return int(subprocess.run(["du", "-sb", folder], capture_output=True).stdout.split()[0])


def fill(gateway: Gateway, work: Path, grid: Grid) -> Filled:
    durable, searchable = gateway.fill(generated(work, "past", grid))
    mib, attempts, running = gateway.vitals()[1], gateway.count("attempts"), gateway.count("jobs", "state: [running]")
    print(f"  {attempts:,} simulated attempts, {running:,} of them running")
    print(f"    loading them       {attempts / durable:,.0f} a second durable, {attempts / searchable:,.0f} searchable; {mib:,.0f} MiB", flush=True)
    print(f"    their summaries    are complete {gateway.await_summaries():.0f} s later", flush=True)
    return Filled(attempts, durable, searchable, mib)


def loaded(work: Path, share: float, seconds: int) -> Loaded:
    """With 0 `seconds`, there is no live load."""
    grid = Grid(int(time.time()), share)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        data = Path(folder)
        with large_grid.gateway(data) as gateway:
            filled, people = fill(gateway, work, grid), gateway.people(grid.anchor)
        size = disk_bytes(data)
        if seconds:
            large_grid.add_past_readings(data, work, grid)
        with large_grid.gateway(data) as gateway:
            result = Loaded(filled, size / filled.attempts, gateway.time_pages(people), Seen())
            print("    pages, at rest    ", ", ".join(f"{page} {1000 * it:,.0f} ms" for page, it in result.page_seconds.items()), flush=True)
            if seconds:
                before = disk_bytes(data)
                result.seen = Run(gateway, WARM_UP_SECONDS, seconds).with_people(people).play(grid)
                result.grown_bytes = disk_bytes(data) - before
    return result


def cores(seen: Seen, first: int = 0, last: int = -1) -> float:
    (began, before, *_), (ended, after, *_) = seen.process[first], seen.process[last]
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
    seconds, share = int(setting("SECONDS", 300)), setting("SHARE", 1)
    tenth, whole = loaded(work, share / 10, 0), loaded(work, share, seconds)
    seen, size = whole.seen, whole.bytes_an_attempt
    report(seen)
    written = (seen.process[-1][4] - seen.process[0][4]) / (seen.process[-1][0] - seen.process[0][0])
    print(f"    the disk           is written at {written / 1e6:.0f} MB/s, and has {whole.grown_bytes / 1e6:,.0f} MB more at the end")
    quarter = len(seen.process) // 4
    for first in range(0, 4 * quarter, quarter):
        within = seen.process[first : first + quarter]
        delays, answers = ([it[1] for it in entries if within[0][0] <= it[0] <= within[-1][0]] for entries in (seen.delays, seen.answers))
        print(
            f"    from {within[0][0]:4.0f} s on     {cores(seen, first, first + quarter - 1):.2f} cores, {max(it[2] for it in within):,.0f} MiB,"
            f" {max(it[3] for it in within)} open files; p95 {p95(delays):.1f} s to show, {1000 * p95(answers):,.0f} ms to answer"
        )
    print(f"  target 5 s to show: {verdict(p95(times(seen.delays)) <= 5)}; about 300 ms to answer: {verdict(p95(times(seen.answers)) <= 0.33)}")
    slow = {name: p95(own) for name, own in seen.by_question().items() if p95(own) > 0.33}
    print(f"  of {len(seen.by_question())} kinds of question, these take longer (p95):", ", ".join(f"{name} {it:.2f} s" for name, it in slow.items()))
    print(f"  target one core: {verdict(cores(seen) < 1)}; 2 GiB: {verdict(max(it[2] for it in seen.process) < 2048)}")
    print(f"  {size:,.0f} bytes on disk an attempt; target 1,500: {verdict(size < 1500)}")
    filling, memory = whole.filled.searchable_seconds / tenth.filled.searchable_seconds, whole.filled.mib / tenth.filled.mib
    pages = {page: it / tenth.page_seconds[page] for page, it in whole.page_seconds.items()}
    print(f"  ten times the data takes {filling:.1f} times as long to load, in {memory:.1f} times the memory;")
    print("    its pages take", ", ".join(f"{page} {ratio:.1f}" for page, ratio in pages.items()), "times as long")
    print(f"  target 10 times: {verdict(max(filling, *pages.values()) <= 10)}; a task's page no slower: {verdict(pages['tasks/one'] <= 1)}")

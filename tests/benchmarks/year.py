"""A year of history: the pages' queries beside a tenth of that history, and a year's usage beside DuckDB."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import large_grid
from engines import opensearch, plain_bulk
from large_grid import Gateway, Grid, Pages, Run
from measuring import p95, verdict
from scale import disk_bytes, fill, setting

DAY = 86_400
# The full load makes this many attempts in 365 days.
FULL_ATTEMPTS = 777e6
WARM_UP_SECONDS = 15
USAGE_BY_MONTH = '{{ usage(by: site, interval: month, filter: {{ since: "{}", until: "{}" }}) {{ rows {{ start key {{ site }} coreSeconds }} }} }}'
OTHER_QUERIES = {
    "search: few matches": '{ search(text: "sample7x") { name } }',
    "search: many matches": '{ search(text: "user00") { name } }',
}


@dataclass
class Measured:
    attempts_per_second: float
    seconds_by_query: dict[str, float]
    usage_seconds: float
    # The core-seconds by the start of the month and the site.
    usage: dict[str, int]


def timestamp(at: int) -> str:
    return time.strftime("%FT%TZ", time.gmtime(at))


def usage_range(grid: Grid) -> tuple[int, int]:
    """Ends before the anchor, so that the live load does not change the result."""
    until = grid.anchor // DAY * DAY
    return until - 365 * DAY, until


def yearly_usage(gateway: Gateway, grid: Grid) -> tuple[float, dict[str, int]]:
    began = time.perf_counter()
    rows = gateway.ask(USAGE_BY_MONTH.format(*map(timestamp, usage_range(grid))))["usage"]["rows"]
    seconds = time.perf_counter() - began
    return seconds, {f"{row['start'][:7]} {row['key']['site']}": int(row["coreSeconds"]) for row in rows}


def measure_store(work: Path, grid: Grid, options: list[str]) -> Measured:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        data = Path(folder)
        with large_grid.gateway(data, *options) as gateway:
            filled = fill(gateway, work, grid)
            people = gateway.people(grid.anchor, physicists=1)
            # Support sees everyone's tasks and jobs.
            everyones: Pages = {f"/all {path[1:]}": people[0][1][path] for path in ("/tasks", "/jobs", "/holds")}
            everyones["/all tasks"] = [(body.replace('"mine":true', '"mine":false'), pace) for body, pace in everyones["/all tasks"]]
            everyones |= {f"/{name}": [(json.dumps({"query": query}), None)] for name, query in OTHER_QUERIES.items()}
            people.append(("role: support", everyones))
            print(f"    tasks              {gateway.ask('{ tasks(first: 0) { totalCount } }')['tasks']['totalCount']:,}")
        if not options:
            print(f"    on disk            {disk_bytes(data) / filled.attempts:,.0f} bytes an attempt")
        with large_grid.gateway(data, *options) as gateway:
            seen = Run(gateway, WARM_UP_SECONDS, 3600).with_one_round(people).play(grid)
        assert not seen.refusals, seen.refusals
        with large_grid.gateway(data, *options) as gateway:
            time.sleep(WARM_UP_SECONDS / 3)
            seconds_by_query = {name: times[0] for name, times in seen.by_question().items()}
            return Measured(filled.attempts / filled.durable_seconds, seconds_by_query, *yearly_usage(gateway, grid))


def duckdb_usage(work: Path, grid: Grid) -> tuple[float, dict[str, int]]:
    table = work / "runs.csv"
    with table.open("wb") as file:
        subprocess.run(grid.command("table"), stdout=file, check=True)
    script = Path(__file__).with_name("duckdb_usage.py")
    command = [os.environ["GRIDSCOPE_TEST_DUCKDB_PYTHON"], "-B", script, table, *map(str, usage_range(grid))]
    seconds, usage = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return seconds, usage


def compare(work: Path, attempts: float, options: list[list[str]], target_seconds: tuple[float, float]) -> Measured:
    """`options` has the gateway's options for the tenth, and for the whole year. Returns the tenth's figures."""
    share = attempts / FULL_ATTEMPTS
    tenth = measure_store(work, Grid(int(time.time()), share, 36.5), options[0])
    grid = Grid(int(time.time()), share, 365)
    whole = measure_store(work, grid, options[1])

    print("    each query, once after a start and during ingest: with a year of history, and with a tenth")
    for name, seconds in sorted(whole.seconds_by_query.items(), key=lambda entry: -entry[1]):
        print(f"      {name:38} {1000 * seconds:7,.0f} ms {1000 * tenth.seconds_by_query[name]:7,.0f} ms")
    times = list(whole.seconds_by_query.values())
    usual, longest = target_seconds
    print(f"  p95 {1000 * p95(times):,.0f} ms; target {1000 * usual:,.0f} ms: {verdict(p95(times) < usual)}")
    print(f"  slowest {1000 * max(times):,.0f} ms; target {1000 * longest:,.0f} ms: {verdict(max(times) < longest)}")
    # The search box looks through all history, and so is not about the last month.
    pages = [name for name in whole.seconds_by_query if not name.startswith("search")]
    growth = sum(whole.seconds_by_query[name] for name in pages) / sum(tenth.seconds_by_query[name] for name in pages)
    print(f"  with ten times the history, the pages take {growth:.2f} times as long; target 1.5: {verdict(growth <= 1.5)}")
    print(f"  with the search box too, {sum(times) / sum(tenth.seconds_by_query.values()):.2f} times")

    peer_seconds, peer_usage = duckdb_usage(work, grid)
    assert whole.usage == peer_usage, "the usage differs from DuckDB's"
    ratio = peer_seconds / whole.usage_seconds
    print(f"  a year's usage by site and month: {1000 * whole.usage_seconds:,.0f} ms, and DuckDB {1000 * peer_seconds:,.0f} ms for the same totals")
    print(f"  {ratio:.1f} times as fast; target 10: {verdict(ratio >= 10)}")
    return tenth


def embedded(work: Path) -> None:
    compare(work, setting("ATTEMPTS", 20e6), [[], []], (0.2, 0.5))


def on_opensearch(work: Path) -> None:
    with opensearch() as cluster:
        options = [["--store", f"{cluster.url}?prefix=demo-{name}"] for name in ("tenth", "whole")]
        attempts = setting("ATTEMPTS", 5e6)
        plain_rate, _ = plain_bulk(work, cluster, Grid(int(time.time()), attempts / FULL_ATTEMPTS, 36.5))
        print(f"  plain bulk indexing of a tenth: {plain_rate:,.0f} attempts a second", flush=True)
        ratio = compare(work, attempts, options, (1, 2)).attempts_per_second / plain_rate
        print(f"  the tenth was ingested at {ratio:.2f} of the plain rate; target 0.5: {verdict(ratio >= 0.5)}")

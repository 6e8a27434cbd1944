"""What a stopped gateway's embedded store holds, without the space that it will use again."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

# The kinds of series value of which each node has one an hour.
HOURLY_KINDS = ("hour", "shared")


@dataclass
class Content:
    database_bytes: int
    # Without the rows that have been replaced.
    index_bytes: float
    hourly_bytes: int
    jobs: int
    runs_with_series: int
    # The size of one node's whole hour, in all those kinds.
    bytes_a_node_hour: float


def index_bytes(index: Path) -> float:
    total = 0.0
    for segment in json.loads((index / "meta.json").read_text())["segments"]:
        size = sum(file.stat().st_size for file in index.glob(segment["segment_id"].replace("-", "") + ".*"))
        total += size * (1 - (segment["deletes"] or {}).get("num_deleted_docs", 0) / segment["max_doc"])
    return total


def content(data: Path, whole_hour: int) -> Content:
    """`whole_hour` is the start of an hour in which every node has been sampled."""
    with closing(sqlite3.connect(data / "store.sqlite")) as database:

        def number(query: str, *arguments: str) -> float:
            return float(database.execute(query, arguments).fetchone()[0] or 0)

        pages = number("PRAGMA page_count") - number("PRAGMA freelist_count")
        of_kind = "(length(key) + length(value)) FROM series WHERE key > ?1 || char(9) AND key < ?1 || char(10)"
        hourly = sum(number(f"SELECT sum{of_kind}", kind) for kind in HOURLY_KINDS)
        an_hour = sum(number(f"SELECT avg{of_kind} AND key LIKE ?2", kind, f"%{whole_hour}%") for kind in HOURLY_KINDS)
        jobs, runs = number("SELECT count(*) FROM job_ids"), number(f"SELECT count{of_kind}", "run")
        return Content(int(pages * number("PRAGMA page_size")), index_bytes(data / "index"), int(hourly), int(jobs), int(runs), an_hour)


def bytes_a_day(before: Content, after: Content, jobs: float, attempts: float, nodes: float) -> float:
    """For this many jobs and attempts a day.

    A load's first minutes also store earlier hours and earlier runs, so the growth is counted by job, run and hour.
    """

    def without_hours(content: Content) -> float:
        return content.database_bytes + content.index_bytes - content.hourly_bytes

    a_job = without_hours(before) / before.jobs
    of_runs = without_hours(after) - without_hours(before) - a_job * (after.jobs - before.jobs)
    a_run = of_runs / (after.runs_with_series - before.runs_with_series)
    print(f"    it keeps           {a_job:,.0f} bytes a job, {a_run:,.0f} more for a run's series and footprint, {after.bytes_a_node_hour:,.0f} for a node's hour")
    return jobs * a_job + attempts * a_run + 24 * nodes * after.bytes_a_node_hour

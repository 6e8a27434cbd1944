"""The benchmarks' input: the recorded history of a real pool, repeated."""

import re
from pathlib import Path

HTCONDOR = Path(__file__).resolve().parents[1] / "htcondor"
TASK_JOBS = 10_000
BIG_TASK = "261225_045500:alice_crab_Task0"


def recorded_history() -> bytes:
    return b"".join(path.read_bytes() for path in sorted((HTCONDOR / "captures/23.9.6/spool").glob("history*")))


def write_repeated(path: Path) -> None:
    """About 100 MB."""
    history = recorded_history()
    path.write_bytes(history * (100_000_000 // len(history)))


def write_distinct(path: Path, jobs: int) -> None:
    """Each ad is another job, with ids and times of its own. The CRAB ones form tasks of TASK_JOBS."""
    ads = [ad for ad in re.findall(rb"(?s).*?\n\*\*\* [^\n]*\n", recorded_history()) if b"condor_dagman" not in ad]
    # Each ad as a template, split around its dates.
    templates = [re.split(rb"\b(17986\d{5})\b", placeholders(ad)) for ad in ads]
    crab_jobs = 0
    with path.open("wb") as out:
        for job in range(jobs):
            parts = templates[job % len(templates)].copy()
            parts[1::2] = [b"%d" % (int(date) - 10 * (jobs - job)) for date in parts[1::2]]
            ad = b"".join(parts).replace(b"<cluster>", b"%d" % (job + 1))
            if b"<task>" in ad:
                task, index = divmod(crab_jobs, TASK_JOBS)
                ad = ad.replace(b"<task>", b"Task%d" % task).replace(b"<id>", b"%d" % (index + 1))
                crab_jobs += 1
            out.write(ad)


def placeholders(ad: bytes) -> bytes:
    ad = re.sub(rb"ClusterId = \d+", b"ClusterId = <cluster>", ad)
    ad = re.sub(rb'(GlobalJobId = "[^#]*#)\d+', rb"\1<cluster>", ad)
    return re.sub(rb'CRAB_Id = "[^"]*"', b'CRAB_Id = "<id>"', ad).replace(b"DemoAnalysis", b"<task>")

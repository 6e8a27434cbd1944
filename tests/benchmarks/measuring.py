"""What the benchmarks share: the binaries, and ways to time them."""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

GRIDSCOPE = f"{os.environ['GRIDSCOPE_BIN']}/gridscope"
AGENT = f"{os.environ['GRIDSCOPE_BIN']}/gridscope-agent"


@dataclass
class Run:
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float
    output: bytes
    written_bytes: int


def measure(*command: str | Path) -> Run:
    """GNU time gives the peak memory: a child of this process would inherit this one's."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(["/usr/bin/time", "-f", "%M", *command], stdout=output, stderr=subprocess.PIPE)
        complaints = process.stderr.read() if process.stderr else b""
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        assert status == 0, complaints
        output.seek(0)
        return Run(wall, usage.ru_utime + usage.ru_stime, int(complaints.split()[-1]) / 1024, output.read(), 512 * usage.ru_oublock)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def adstash_ads_per_second(history: Path) -> int:
    """How fast condor_adstash converts ads, without sending them anywhere."""
    printed = measure(sys.executable, Path(__file__).with_name("baseline.py"), history).output.decode()
    return int(re.findall(r"adstash.* (\d+) ads/s", printed)[0])

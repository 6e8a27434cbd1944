"""The report of a made-up job on 1,000 nodes for 24 hours, while it runs and once it has ended."""

import gzip
import json
import random
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from dashboards import ask
from forwarding import running
from measuring import AGENT, GRIDSCOPE, measure, verdict

SCRIPT = Path(__file__).parents[2] / "dashboards/web/tests/report-benchmark.mjs"
NODES, MINUTES, KINDS, NODES_A_POST = 1000, 1440, 20, 4
LEVELS = {
    "cpu_used": 80, "cpu_system": 3, "load": 60, "memory_used": 2e11, "flops": 9e11, "memory_bandwidth": 2e11, "ipc": 1.5,
    "infiniband_in": 4e9, "infiniband_out": 4e9, "lustre_read": 2e8, "lustre_write": 1e8, "node_power": 700,
}  # fmt: skip
PARSE = "JSON.parse(require('zlib').gunzipSync(require('fs').readFileSync(process.argv[1])))"


def series(level: float, noise: random.Random) -> list[str]:
    return [f"{level * (0.5 if minute < 200 else 1) * noise.uniform(0.9, 1.1):.4g}" for minute in range(MINUTES)]


@contextmanager
def peak_mib(process: subprocess.Popen[str], found: list[float]) -> Iterator[None]:
    """Without mapped files."""
    stop = threading.Event()

    def watch() -> None:
        while not stop.wait(0.02):
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            found.append(next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()


def send_readings(work: Path, url: str, start: int, kinds: list[dict[str, list[str]]]) -> None:
    """As cc-metric-collector would, through an agent."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (work / "token").write_text("a token for the collector")
    (work / "agent.toml").write_text(f"[node]\nlisten = '{address}'\ntoken_file = '{work}/token'\n")
    token = measure(GRIDSCOPE, "token", "--data", work / "data", "--role", "agent").output.decode().strip()
    pages = [
        "".join(f"{name},hostname=HOST value={it} {start + 30 + 60 * at}\n" for name in kind for at, it in enumerate(kind[name]))
        for kind in kinds
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with running(AGENT, "run", "--node", "--gateway", url, "--state", work, token=token):
        time.sleep(2)
        for first in range(0, NODES, NODES_A_POST):
            body = "".join(pages[node % KINDS].replace("HOST", f"n{node:03}") for node in range(first, first + NODES_A_POST))
            headers = {"Authorization": "Bearer a token for the collector"}
            opener.open(urllib.request.Request(f"http://{address}/api/write", body.encode(), headers)).read()
        while measure(GRIDSCOPE, "nodes", "--data", work / "data", "--format", "json").output.count(b'"node_power"') < NODES:
            time.sleep(2)


def list_nodes(work: Path, url: str) -> None:
    """Only with its nodes' sizes are they known to be the job's alone, so that it has phases and a roofline."""
    rows = "".join(f"n{node:03}|allocated|64/0/0/64\n" for node in range(NODES))
    answers = {"scontrol": "ClusterName = big", "squeue": "JOBID|STATE", "sinfo": f"NODELIST|STATE|CPUS(A/I/O/T)\n{rows}".strip()}
    (work / "bin").mkdir()
    for tool, answer in answers.items():
        (work / "bin" / tool).write_text(f"#!/bin/sh\ncat <<END\n{answer}\nEND\n")
        (work / "bin" / tool).chmod(0o755)
    token = measure(GRIDSCOPE, "token", "--data", work / "data", "--role", "agent").output.decode().strip()
    command = [AGENT, "run", "--slurm", "--once", "--gateway", url, "--state", str(work / "slurm")]
    subprocess.run(command, env={"PATH": f"{work}/bin:/usr/bin:/bin", "BEARER_TOKEN": token}, check=True, capture_output=True)


def import_job(work: Path, start: int, has_ended: bool) -> None:
    state, end = ("COMPLETED", start + 60 * MINUTES) if has_ended else ("RUNNING", "Unknown")
    row = f"1|big|ada|{state}|0:0|{start}|{start}|{end}|{60 * MINUTES}|64000|{NODES}|n[000-999]"
    (work / "job").write_text(f"JobID|Cluster|User|State|ExitCode|Submit|Start|End|ElapsedRaw|NCPUS|NNodes|NodeList\n{row}\n")
    measure(GRIDSCOPE, "import", work / "job", "--data", work / "data")


def peer_seconds(work: Path, kinds: list[dict[str, list[str]]]) -> float:
    """What a page that is made from an archived job's file has to do first."""
    with gzip.open(work / "data.json.gz", "wt", compresslevel=1) as file:
        for place, name in enumerate(LEVELS):
            lines = (f'{{"hostname":"n{node:03}","data":[{",".join(kinds[node % KINDS][name])}]}}' for node in range(NODES))
            file.write(f'{"," if place else "{"}"{name}":{{"node":{{"timestep":60,"series":[{",".join(lines)}]}}}}')
        file.write("}")
    return measure("node", "-e", PARSE, work / "data.json.gz").wall_seconds


def run(work: Path) -> None:
    work.mkdir()
    noise, start = random.Random(1), int(time.time()) - 60 * MINUTES - 600
    kinds = [{name: series(level, noise) for name, level in LEVELS.items()} for _ in range(KINDS)]
    serve = (GRIDSCOPE, "serve", "--data", work / "data", "--listen", "127.0.0.1:0")
    zoomed = f"/jobs/1?since={start + 3600}&until={start + 5 * 3600}"
    peer = peer_seconds(work, kinds)
    print(f"  Node.js              {peer:.2f} s to unpack and parse the same series as a data.json.gz")
    for has_ended in (False, True):
        with running(*serve) as gateway:
            assert gateway.stdout
            url = gateway.stdout.readline().split()[1]
            if not has_ended:
                list_nodes(work, url)
                send_readings(work, url, start, kinds)
            import_job(work, start, has_ended)
            # A job that has run for a day has had its figures computed in the background.
            time.sleep(0 if has_ended else 25)
        # A new process has nothing cached, and its memory is the reports' alone.
        memory: list[float] = []
        with running(*serve) as gateway, peak_mib(gateway, memory):
            assert gateway.stdout
            url, token = (gateway.stdout.readline().split()[1] for _ in range(2))
            given = json.dumps({"url": url, "token": token, "addresses": ["/jobs/1"] * 3 + [zoomed]})
            *views, zoom = json.loads(subprocess.run(["node", SCRIPT, given], stdout=subprocess.PIPE, check=True).stdout)
            pdf = measure(GRIDSCOPE, "report", "1", "--data", work / "data", "--output", work / "report.pdf").wall_seconds
            sections = ask(url, token, '{ jobReport(id: "1") { sections { title charts { note } } } }')["jobReport"]["sections"]
        assert any(section["title"] == "Phases" for section in sections)
        assert sum("1,000 nodes" in chart["note"] for section in sections for chart in section["charts"]) == len(LEVELS)
        print(f"  {'ended' if has_ended else 'running':20} on screen in {views[0]:.2f} s at first, {median(views):.2f} s (median), {zoom:.2f} s zoomed")
        print(f"  {'':20} PDF of {(work / 'report.pdf').stat().st_size // 1000:,} kB in {pdf:.2f} s; the gateway peaks at {max(memory):.0f} MiB")
        print(f"  ratio {peer / median(views):.1f}; about 1 s: {verdict(median(views) < 1.25)}; PDF in about 2 s: {verdict(pdf < 2.5)}")

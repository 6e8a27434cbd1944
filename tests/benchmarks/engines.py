"""The embedded store beside OpenSearch, on the records of the largest experiments' load."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import large_grid
from large_grid import Grid, Person, Run, Server, generated, in_pairs
from measuring import p95, verdict
from scale import WARM_UP_SECONDS, disk_bytes, fill, setting

START_NODE = Path(__file__).parents[1] / "opensearch/start-node"
# The agents have more to catch up on by then, and the cluster takes longer over it.
CLUSTER_WARM_UP_SECONDS = 180


@contextmanager
def opensearch() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        command = [START_NODE, os.environ["GRIDSCOPE_TEST_OPENSEARCH"], folder, "19400"]
        url = subprocess.run(command, env=os.environ | {"HEAP": "4g"}, stdout=subprocess.PIPE, text=True, check=True).stdout
        try:
            yield Server(url.strip())
        finally:
            subprocess.run([START_NODE, "--stop", folder], check=True)


def stored_bytes(cluster: Server, indexes: str) -> int:
    """Without the translog, and without replicas."""
    for step in ("_flush", "_refresh"):
        cluster.send("POST", f"/{indexes}/{step}")
    return int(cluster.send("GET", f"/{indexes}/_stats")["_all"]["primaries"]["store"]["size_in_bytes"])


def plain_bulk(work: Path, cluster: Server, grid: Grid) -> tuple[float, float]:
    """Only the flat attempts, with no merging: how many are made durable a second, and the bytes for each."""
    requests = generated(work, "bulk", grid)
    cluster.send("PUT", "/plain", next(requests)[1])

    def index(request: tuple[object, bytes]) -> None:
        assert not cluster.send("POST", "/plain/_bulk?filter_path=errors", request[1])["errors"]

    began = time.perf_counter()
    in_pairs(index, requests)
    seconds = time.perf_counter() - began
    size, attempts = stored_bytes(cluster, "plain"), cluster.send("GET", "/plain/_count")["count"]
    cluster.send("DELETE", "/plain")
    return attempts / seconds, size / attempts


def first_answers(data: Path, options: list[str], people: list[Person], warm_up: int, grid: Grid) -> dict[str, float]:
    """Each kind of question once, during ingest, of a gateway that has just started and so has nothing cached."""
    with large_grid.gateway(data, *options) as gateway:
        seen = Run(gateway, warm_up, 3600).with_one_round(people).play(grid)
    seconds = {name: own[0] for name, own in seen.by_question().items()}
    print(f"    {len(seconds)} questions       {1000 * median(seconds.values()):,.0f} ms, p95 {1000 * p95(list(seconds.values())):,.0f} ms, {sum(seconds.values()):.1f} s in all")
    print("".join(f"      refused: {refusal}\n" for refusal in seen.refusals), end="", flush=True)
    return seconds


def engines(work: Path) -> None:
    grid = Grid(int(time.time()), setting("SHARE", 0.1))
    print("  embedded")
    with tempfile.TemporaryDirectory(dir=work) as data:
        with large_grid.gateway(Path(data)) as gateway:
            filled, people = fill(gateway, work, grid), gateway.people(grid.anchor, physicists=1)
        rate, size = filled.attempts / filled.durable_seconds, disk_bytes(Path(data)) / filled.attempts
        ours = first_answers(Path(data), [], people, WARM_UP_SECONDS, grid)
    with opensearch() as cluster, tempfile.TemporaryDirectory(dir=work) as data:
        plain_rate, plain_size = plain_bulk(work, cluster, grid)
        print(f"  plain bulk indexing  {plain_rate:,.0f} attempts a second; embedded is {rate / plain_rate:.1f} times that; target 2: {verdict(rate >= 2 * plain_rate)}")
        print("  on OpenSearch, whose own memory is not counted", flush=True)
        options = ["--store", f"{cluster.url}?prefix=demo"]
        with large_grid.gateway(Path(data), *options) as gateway:
            attempts = fill(gateway, work, grid).attempts
        their_size = stored_bytes(cluster, "demo-*") / attempts
        print(f"  bytes an attempt     {size:,.0f} embedded, {their_size:,.0f} on OpenSearch; target less: {verdict(size < their_size)}")
        print(f"                       {plain_size:,.0f} in the plain index, which has no facts: {verdict(size < plain_size)}", flush=True)
        theirs = first_answers(Path(data), options, people, CLUSTER_WARM_UP_SECONDS, grid)
    for name in sorted(ours, key=lambda name: -theirs[name]):
        print(f"      {name:34} {1000 * ours[name]:7,.0f} ms embedded, {1000 * theirs[name]:8,.0f} ms on OpenSearch")
    ratio, slower = p95(list(theirs.values())) / p95(list(ours.values())), sum(ours[name] > theirs[name] for name in ours)
    print(f"  embedded answers {ratio:.1f} times as fast (p95), and is slower on {slower} of {len(ours)}; target 1: {verdict(ratio >= 1)}")

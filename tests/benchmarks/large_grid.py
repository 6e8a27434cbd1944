"""A gateway under the simulated load of gateway/demo/examples/large-grid: its agents, its nodes, and people who browse."""

import http.client
import json
import os
import random
import re
import sqlite3
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from measuring import GRIDSCOPE

GENERATOR = f"{os.environ['GRIDSCOPE_BIN']}/examples/large-grid"
QUESTIONS = Path(__file__).parents[2] / "dashboards/web/tests/questions.mjs"
ORIGINS = 50
# Real nodes do not wait for each other.
NODE_CONNECTIONS = 120
PHYSICISTS, SITE_ADMINS, MANAGERS = 14, 4, 2
# Each person then opens another page.
PAGE_SECONDS = 60
# By path, a page's requests, each with the seconds after which it is repeated.
Pages = dict[str, list[tuple[str, float | None]]]
# The arguments of createToken for someone who browses, and their pages.
Person = tuple[str, Pages]


def requests(stream: IO[bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    while line := stream.readline():
        about = json.loads(line)
        yield about, stream.read(about["bytes"])


@dataclass(frozen=True)
class Grid:
    """The generator's arguments."""

    anchor: int
    share: float
    days: float | None = None

    def command(self, form: str) -> list[str]:
        return [GENERATOR, form, str(self.anchor), str(self.share), *([str(self.days)] if self.days else [])]


def generated(work: Path, form: str, grid: Grid) -> Iterator[tuple[dict[str, Any], bytes]]:
    """It is all written when this returns, so that the generator takes no time from what is measured."""
    path = work / form
    with path.open("wb") as file:
        subprocess.run(grid.command(form), stdout=file, check=True)
    os.sync()
    stream = path.open("rb")
    path.unlink()
    return requests(stream)


def name_of(body: str) -> str:
    query = json.loads(body)["query"]
    return str((re.findall(r"query (\w+)", query) or re.findall(r"\{\s*(\w+)", query))[0])


def page_of(path: str) -> str:
    return f"{path.split('/')[1]}{'/one' if path.count('/') > 1 else ''}"


class Server:
    """Each thread keeps a connection to it."""

    def __init__(self, url: str) -> None:
        self.url, self.own = url, threading.local()

    def send(self, method: str, path: str, body: bytes = b"", token: str = "") -> Any:
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        for _ in range(100):
            try:
                if not hasattr(self.own, "connection"):
                    self.own.connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=900)
                self.own.connection.request(method, path, body, headers)
                answer = self.own.connection.getresponse()
                text = answer.read()
            except (http.client.RemoteDisconnected, ConnectionError):
                del self.own.connection
                continue
            if answer.status == 503 and path == "/graphql":
                return {"errors": [{"message": text.decode()}]}
            if answer.status not in (429, 503):
                assert answer.status == 200, text
                return json.loads(text)
            time.sleep(0.5)
        raise TimeoutError(f"{path} keeps failing")


def in_pairs(work: Callable[[Any], Any], items: Iterator[Any]) -> None:
    """Two at a time, without reading ahead."""
    lock = threading.Lock()

    def drain(_: int) -> None:
        while True:
            with lock:
                item = next(items, None)
            if item is None:
                return
            work(item)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(drain, range(2)))


@dataclass
class Seen:
    """Each entry begins with the second of the run at which it was seen."""

    delays: list[tuple[float, float]] = field(default_factory=list)
    samples: list[tuple[float, float]] = field(default_factory=list)
    answers: list[tuple[float, float, str]] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    # Seconds of CPU so far, MiB without mapped files, open files, and bytes written so far.
    process: list[tuple[float, float, float, int, int]] = field(default_factory=list)

    def by_question(self) -> dict[str, list[float]]:
        times = defaultdict(list)
        for _, seconds, name in self.answers:
            times[name].append(seconds)
        return times


class Gateway(Server):
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        url, self.admin = (process.stdout.readline().split()[1] for _ in range(2))
        super().__init__(url)
        self.process = process
        grant = 'role: agent, origin: "origin{0:02}", sites: ["site{1:02}", "site{2:02}"]'
        self.agents = [self.token(grant.format(origin, 2 * origin, 2 * origin + 1)) for origin in range(ORIGINS)]

    def ask(self, query: str, token: str = "") -> Any:
        answer = self.send("POST", "/graphql", json.dumps({"query": query}).encode(), token or self.admin)
        assert "errors" not in answer, answer["errors"]
        return answer["data"]

    def token(self, grant: str) -> str:
        return str(self.ask(f"mutation {{ createToken({grant}) {{ token }} }}")["createToken"]["token"])

    def upload(self, about: dict[str, Any], parcel: bytes) -> None:
        assert self.send("POST", "/ingest", parcel, self.agents[about["origin"]])["refused"] == []

    def count(self, kind: str, conditions: str = "") -> int:
        return int(self.ask(f"{{ {kind}(filter: {{ {conditions} }}, first: 1) {{ totalCount }} }}")[kind]["totalCount"])

    def fill(self, past: Iterator[tuple[dict[str, Any], bytes]]) -> tuple[float, float]:
        """The seconds until all is durable, and until it is searchable."""
        began, jobs = time.perf_counter(), []
        in_pairs(lambda request: (self.upload(*request), jobs.append(request[0]["jobs"])), past)
        durable = time.perf_counter() - began
        while self.count("jobs") < sum(jobs):
            assert time.perf_counter() - began < 10 * durable + 60, "some jobs never showed"
            time.sleep(0.5)
        return durable, time.perf_counter() - began

    def await_summaries(self) -> float:
        """Returns the seconds until every block that should have summaries has them."""
        began, opener = time.perf_counter(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while True:
            with opener.open(f"{self.url}/metrics") as response:
                gauges = dict(re.findall(r"(?m)^gridscope_(\w*summary_blocks) (\d+)", response.read().decode()))
            # The gauges are those of the gateway's last pass, which may have been before the end of the load.
            if gauges["summary_blocks"] != "0" and gauges["missing_summary_blocks"] == "0" and time.perf_counter() - began > 20:
                return time.perf_counter() - began
            assert time.perf_counter() - began < 3600, "the summaries were never complete"
            time.sleep(1)

    def vitals(self) -> tuple[float, float, int, int]:
        folder = Path(f"/proc/{self.process.pid}")
        ticks = sum(map(int, (folder / "stat").read_text().split()[13:15]))
        kib = int(re.findall(r"RssAnon:\s*(\d+)", (folder / "status").read_text())[0])
        written = int(re.findall(r"(?m)^write_bytes: (\d+)", (folder / "io").read_text())[0])
        return ticks / os.sysconf("SC_CLK_TCK"), kib / 1024, len(os.listdir(folder / "fd")), written

    def physicist(self, origin: str, ended_before: int) -> tuple[str, list[str]]:
        """Whoever had the last failure before that time at the origin, and looks at that task."""
        failures = f'origin: ["{origin}"], state: [failed], endedUntil: "{time.strftime("%FT%TZ", time.gmtime(ended_before))}"'
        query = f"{{ attempts(filter: {{ {failures} }}, sort: {{ by: ended, descending: true }}, first: 1) {{ nodes {{ user taskId }} }} }}"
        last = self.ask(query)["attempts"]["nodes"][0]
        return f'role: user, origin: "{origin}", user: "{last["user"]}"', ["/tasks", f"/tasks/{last['taskId']}", "/jobs", "/holds"]

    def people(self, anchor: int, physicists: int = PHYSICISTS) -> list[Person]:
        """With the requests that their pages make in Chromium. Some of the physicists' tasks are running, and some have ended."""
        everyone = [self.physicist(f"origin{number:02}", anchor - 3600 * number) for number in range(physicists)]
        everyone += [(f'role: siteAdmin, sites: ["site{number:02}"]', ["/sites", f"/sites/site{number:02}"]) for number in range(SITE_ADMINS)]
        everyone += [("role: manager", ["/usage"])] * MANAGERS
        given = json.dumps({"url": self.url, "pages": {self.token(grant): paths for grant, paths in everyone}})
        asked = json.loads(subprocess.run(["node", QUESTIONS, given], stdout=subprocess.PIPE, check=True).stdout)
        return [(grant, {path: asked[path] for path in paths}) for grant, paths in everyone]


@contextmanager
def gateway(data: Path, *options: str) -> Iterator[Gateway]:
    command = [GRIDSCOPE, "serve", "--data", str(data), "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"GRIDSCOPE_LOG": "warn"}, text=True) as process:
        try:
            yield Gateway(process)
        finally:
            process.terminate()


def add_past_readings(data: Path, work: Path, grid: Grid) -> None:
    """Gives a stopped gateway's nodes the readings of a whole run, so that the live load costs at once what it would after hours.

    They enter a store of their own and are copied, as they would otherwise start the work on all the jobs that ended in those hours.
    """
    with tempfile.TemporaryDirectory(dir=work) as other:
        with gateway(Path(other)) as server:
            in_pairs(lambda request: server.upload(*request), generated(work, "readings", grid))
        with closing(sqlite3.connect(data / "store.sqlite")) as database, database:
            database.execute("ATTACH ? AS other", [f"{other}/store.sqlite"])
            database.execute("INSERT INTO series SELECT * FROM other.series WHERE key NOT LIKE 'due%'")


class Run:
    """The live load. What happens in its first `warm_up` seconds is not counted: agents catch up, and nodes join."""

    def __init__(self, gateway: Gateway, warm_up: int, seconds: int) -> None:
        self.gateway, self.seconds, self.others = gateway, seconds, ThreadPoolExecutor(200)
        self.zero, self.stop, self.seen = time.perf_counter() + warm_up, threading.Event(), Seen()
        self.failures: list[BaseException] = []

    def clock(self) -> float:
        return time.perf_counter() - self.zero

    def note(self, entries: list[Any], began: float, *more: str) -> None:
        if began >= 0:
            entries.append((began, self.clock() - began, *more))

    def guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self.failures.append(error)
            self.stop.set()

    def await_end(self, job: str, began: float) -> None:
        while self.gateway.count("jobs", f'jobId: ["{job}"], state: [succeeded, failed, cancelled]') == 0:
            assert self.clock() - began < 600, "a job's end never showed"
            if self.stop.wait(0.2):
                break
        self.note(self.seen.delays, began)

    def sample(self, about: dict[str, Any], parcel: bytes, began: float) -> None:
        self.gateway.upload(about, parcel)
        self.note(self.seen.samples, began)

    def poll(self, path: str, body: str, pace: float, token: str, until: float) -> None:
        name = f"{page_of(path)}: {name_of(body)}"
        while (began := self.clock()) < until and not self.stop.is_set():
            answer = self.gateway.send("POST", "/graphql", body.encode(), token)
            assert "errors" not in answer, answer["errors"]
            self.note(self.seen.answers, began, name)
            # As the pages do, it repeats a slow question less often.
            took = self.clock() - began
            self.stop.wait(min(until - self.clock(), max(pace, 10 * took, min(30 * took, 120) if pace >= 15 else 0)))

    def browse(self, pages: Pages, token: str, choices: random.Random) -> None:
        self.stop.wait(choices.random() * PAGE_SECONDS / 2)
        while not self.stop.is_set():
            path, until = choices.choice(list(pages)), self.clock() + PAGE_SECONDS
            with ThreadPoolExecutor(len(pages[path])) as browser:
                for body, pace in pages[path]:
                    browser.submit(self.guarded, self.poll, path, body, pace or PAGE_SECONDS, token, until)

    def with_people(self, people: list[Person]) -> "Run":
        for seed, (grant, pages) in enumerate(people):
            self.others.submit(self.guarded, self.browse, pages, self.gateway.token(grant), random.Random(seed))
        return self

    def ask_in_turn(self, questions: dict[str, tuple[str, str]]) -> None:
        self.stop.wait(0.1 - self.clock())
        for name, (body, token) in questions.items():
            began = self.clock()
            answer = self.gateway.send("POST", "/graphql", body.encode(), token)
            self.seen.refusals += [f"{name}: {error['message']}" for error in answer.get("errors", [])[:1]]
            self.note(self.seen.answers, began, name)
        self.stop.set()

    def with_one_round(self, people: list[Person]) -> "Run":
        """Each kind of question is asked once, and the run then ends."""
        tokens = [(self.gateway.token(grant), pages) for grant, pages in people]
        questions = {f"{page_of(path)}: {name_of(body)}": (body, token) for token, pages in tokens for path in pages for body, _ in pages[path]}
        self.others.submit(self.guarded, self.ask_in_turn, questions)
        return self

    def play(self, grid: Grid) -> Seen:
        schedds, nodes = [ThreadPoolExecutor(1) for _ in range(ORIGINS)], ThreadPoolExecutor(NODE_CONNECTIONS)
        with subprocess.Popen(grid.command("live"), stdout=subprocess.PIPE) as generator:
            assert generator.stdout
            probed = -1.0
            for about, parcel in requests(generator.stdout):
                now = self.clock()
                if now > self.seconds or self.stop.is_set():
                    break
                if now >= len(self.seen.process):
                    self.seen.process.append((now, *self.gateway.vitals()))
                if "node" in about:
                    nodes.submit(self.guarded, self.sample, about, parcel, now)
                    continue
                schedds[about["origin"]].submit(self.guarded, self.gateway.upload, about, parcel)
                if about["ended"] and now >= probed + 1.9:
                    probed = now
                    self.others.submit(self.guarded, self.await_end, about["ended"], now)
            generator.kill()
        self.stop.set()
        for pool in [*schedds, nodes, self.others]:
            pool.shutdown(wait=False, cancel_futures=True)
        for pool in [*schedds, nodes, self.others]:
            pool.shutdown()
        if self.failures:
            raise self.failures[0]
        return self.seen

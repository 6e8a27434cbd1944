"""python3 seeds.py DIR PKI: cuts our recordings and test cases into seeds, in a folder for each target.

The wire targets' folders are left empty, for the targets that read the recordings to fill.
"""

import base64
import gzip
import hashlib
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HTCONDOR = ROOT / "tests/htcondor/captures"
SLURM = ROOT / "tests/slurm/captures"
LUCENE_VALUES = {
    "keyword": ["alice", '"a b"', "al*", "a?i*e", r"/a[k-m]\w+(e|x){1,2}/", "[a TO b}", "(alice OR bob)"],
    "date": ["[now-1d/d TO now+1M/w]", '"2026-12-01T14:00:00Z"', ">=2026-12-01", "{* TO 1800000000000]"],
    "long": ["1", "<=5", "[0 TO *]"],
    "double": ["0.57", "{1e-3 TO 2]"],
    "boolean": ["true", "false"],
}


def groups(items: Sequence[bytes], size: int) -> Iterator[Sequence[bytes]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def recordings(folder: Path, *patterns: str) -> Iterator[bytes]:
    for path in sorted(path for pattern in patterns for path in folder.glob(f"*/{pattern}")):
        yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def expressions() -> Iterator[bytes]:
    for path in (ROOT / "classad/tests/cases").iterdir():
        yield from (line.split(b"  =>")[0] for line in path.read_bytes().splitlines() if b"  =>" in line)
    for text in recordings(HTCONDOR, "*.long"):
        yield from re.findall(rb"(?m)^\w+ = (.*[(\[{].*)$", text)
    for text in recordings(HTCONDOR, "condor_q.json"):
        yield from re.findall(rb'(?m)^ +"\w+": (".*Expr.*"),$', text)
    for path in (ROOT / "classad/src/functions").iterdir():
        for name in re.findall(rb'"([a-z][A-Za-z_]{2,})"', path.read_bytes()):
            yield from (name + arguments for arguments in (b"(2.5)", b'("a,b", "a")', b"({1, 2}, 3)", b'("a", 1, 2)'))


def ads() -> Iterator[bytes]:
    """Of one ad each, and of three."""
    layouts = [
        (["*.long"], rb"(?s).+?\n\n", b"", b"", b""),
        (["spool/*history*"], rb"(?s).+?\n\*\*\* [^\n]*\n", b"", b"", b""),
        (["*.jsonl"], rb".+\n", b"", b"", b""),
        (["condor_q.json"], rb"(?ms)^\{.*?^\}", b"[\n", b"\n,\n", b"\n]\n"),
        (["condor_q.new"], rb"(?m)^\[.*\]", b"{\n", b"\n,\n", b"\n}\n"),
        (["condor_q.xml"], rb"(?ms)^<c>.*?^</c>", b'<?xml version="1.0"?>\n<classads>\n', b"\n", b"\n</classads>\n"),
    ]
    for patterns, one_ad, opening, separator, closing in layouts:
        for text in recordings(HTCONDOR, *patterns):
            found = re.findall(one_ad, text)
            assert found, patterns
            yield from (opening + separator.join(some) + closing for some in [*groups(found, 1), found[:3]])


def queue_logs() -> Iterator[bytes]:
    """Each cluster's records, in their transactions."""
    for text in recordings(HTCONDOR, "spool*/job_queue.log"):
        clusters: defaultdict[int, bytes] = defaultdict(bytes)
        for transaction in re.split(rb"(?m)^10[56].*\n", text):
            changes: defaultdict[int, bytes] = defaultdict(bytes)
            for line, cluster in re.findall(rb"(?m)^(10[1-4] (\d+)\..*\n)", transaction):
                changes[int(cluster)] += line
            for cluster, lines in changes.items():
                clusters[cluster] += b"105\n" + lines + b"106\n"
        yield from clusters.values()


def slurm_outputs() -> Iterator[bytes]:
    for text in recordings(SLURM, "sacct*.txt", "squeue*.txt"):
        header, *rows = text.splitlines(keepends=True)
        yield from (header + b"".join(some) for some in groups(rows, 6))
    for text in recordings(SLURM, "scontrol-job.txt"):
        yield from re.split(rb"(?m)^(?=JobId=)", text)
    for text in recordings(SLURM, "*.json.gz"):
        listing = json.loads(text)
        yield from (json.dumps(listing | {"jobs": [job]}, separators=(",", ":")).encode() for job in listing["jobs"])
    # sacct's own table, of which there is no recording.
    for text in recordings(SLURM, "sacct-by-id.txt"):
        header, *rows = (b" ".join(cell[:20].rjust(20) for cell in line.split(b"|")) for line in text.splitlines()[:4])
        yield b"\n".join([header, b" ".join([b"-" * 20] * (len(header) // 21 + 1)), *rows, b""])


def chains(pki: Path, pattern: str) -> Iterator[bytes]:
    for path in (pki / "creds").glob(pattern):
        yield b"".join(map(base64.b64decode, re.findall(rb"BEGIN CERTIFICATE-----([^-]*)", path.read_bytes())))


def queries() -> Iterator[bytes]:
    """Every field of the manual, with each form that its type takes. The first byte chooses the index."""
    sections = (ROOT / "docs/indexes.md").read_text().split("\n## ")[1:]
    for index, section in enumerate(sections, start=1):
        for field, kind in re.findall(r"(?m)^\| `([^`]+)` \| (\w+) \|", section):
            yield from (bytes([2 * index]) + f"{field}:{value}".encode() for value in LUCENE_VALUES[kind])
    for query in ["*", "user:alice AND NOT (site:T2* || -exit_code:0)", "+_exists_:host && !ali\\*ce", "*:/a.*/ 1"]:
        yield from (bytes([choice]) + query.encode() for choice in (0, 1))


def main() -> None:
    folder, pki = map(Path, sys.argv[1:])
    seeds: dict[str, Iterable[bytes]] = {
        "classad_ads": ads(),
        "classad_expr": expressions(),
        "lucene": queries(),
        "proxy_chain": chains(pki, "*.pem"),
        "queue_log": queue_logs(),
        "sacct": slurm_outputs(),
        "voms": chains(pki, "[pv]*-*.pem"),
        "wire_records": [],
        "wire_segment": [],
    }
    for target, inputs in seeds.items():
        (folder / target).mkdir(parents=True)
        for seed in inputs:
            (folder / target / hashlib.sha256(seed).hexdigest()[:16]).write_bytes(seed)


if __name__ == "__main__":
    main()

"""The planted faults. Each job is a real program that fails for real, or a request that a real scheduler cannot meet."""

from dataclasses import dataclass, field


@dataclass
class Fault:
    name: str
    # The job's shell commands. $1 is the job's index.
    program: str
    # The lines of the submit file, or the options of sbatch.
    request: list[str] = field(default_factory=list)
    # The blame and the start or part of the meaning, for each cause that must be found.
    causes: list[tuple[str, str]] = field(default_factory=list)
    # What the error line of each of those causes must contain.
    errors: list[str] = field(default_factory=list)
    # Whether a changed request or a command makes the jobs succeed.
    is_fixable: bool = False
    jobs: int = 1
    # The indexes of the jobs that work. They must not run again.
    good_jobs: tuple[int, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    # Shell commands to run in the job's folder before the submission.
    setup: str = ""
    # For Slurm: the program is given to --wrap, or a job with this program must succeed first.
    is_wrapped: bool = False
    prerequisite: str = ""


def hold_memory(mib: int, seconds: int = 9) -> str:
    return f"python3 -c 'import time; held = bytes([1]) * ({mib} << 20); time.sleep({seconds})'"


def python(source: str) -> dict[str, str]:
    return {"fit.py": f"import sys, warnings\nwarnings.warn('the error bars are approximate')\n{source}\n"}


NOISY = 'python3 fit.py "$1"; status=$?; echo "wrapper: exit status $status, 0 upload errors" >&2; exit $status'
MEMORY = ("request", "memory")
CODE = ("code", "")
THREE_BUGS = "index = int(sys.argv[1])\nif index < 3: {}['sample_%d' % index]\nif index == 3: 1 / 0\nif index == 4: int('n/a')"
CRASH = {"crash.c": "int main(void) { *(volatile int *)0 = 1; }\n"}
ASSERTION = {"check.c": "#include <assert.h>\nint main(int count, char **words) { assert(count > 5); }\n"}
LIBRARY = {"lib.c": "int fit(void) { return 0; }\n", "use.c": "int fit(void);\nint main(void) { return fit(); }\n"}

PROGRAM_FAULTS = [
    Fault("healthy", "true", jobs=2, good_jobs=(0, 1)),
    Fault("three-bugs", NOISY, causes=[CODE] * 3, errors=["KeyError", "ZeroDivisionError", "ValueError"], jobs=6, good_jobs=(5,), files=python(THREE_BUGS)),
    Fault("missing-input", NOISY, causes=[("input", "")], errors=["FileNotFoundError"], jobs=2, files=python("open('/data/run3/%s.root' % sys.argv[1])")),
    Fault("missing-command", "samtols view in.bam", causes=[CODE], errors=["samtols"]),
]

HTCONDOR = PROGRAM_FAULTS + [
    Fault("missing-module", NOISY, causes=[("code", "module")], errors=["No module named 'uproott'"], files=python("import uproott")),
    Fault("segfault", "./crash", causes=[CODE], errors=["Segmentation fault"], files=CRASH, setup="cc -o crash crash.c"),
    Fault("missing-library", "./use", causes=[("code", "librar")], errors=["libfit.so"], files=LIBRARY,
          setup="cc -shared -fPIC -o libfit.so lib.c && cc -o use use.c -L. -lfit && rm libfit.so"),
    Fault("perl-die", "perl fit.pl", causes=[CODE], errors=["no such column"], files={"fit.pl": 'warn "reading\\n"; die "no such column";\n'}),
    Fault("crash-before-output", NOISY, ["transfer_output_files = result.txt"], [CODE], ["IndexError"], files=python("[][3]")),
    Fault("absent-input-file", "true", ["transfer_input_files = absent.root"], [("input", "input file")]),
    Fault("missing-interpreter", "true", causes=[("code", "interpreter")], setup="sed -i '1s|bin|opt/bin|' job.sh"),
    Fault("no-gpu", "true", ["request_gpus = 1"], [("request", "GPU")]),
    Fault("memory-400-of-100", hold_memory(400), ["request_memory = 100"], [MEMORY], is_fixable=True),
    Fault("memory-1100-of-100", hold_memory(1100), ["request_memory = 100"], [MEMORY], is_fixable=True),
    Fault("memory-of-some-jobs", f'[ "$1" = 0 ] || {hold_memory(200)}', ["request_memory = 64"], [MEMORY], is_fixable=True, jobs=4, good_jobs=(0,)),
    Fault("removed-for-memory", hold_memory(200), ["request_memory = 400", "periodic_remove = MemoryUsage > RequestMemory / 4 && RequestMemory < 800",
          '+PeriodicRemoveReason = "Removed due to memory use"'], [MEMORY], is_fixable=True, jobs=2),
    Fault("failed-allocation", f'ulimit -v $(($(sed -n "s/^RequestMemory = //p" "$_CONDOR_JOB_AD") << 10)); {hold_memory(400, 0)}',
          ["request_memory = 200"], [MEMORY], ["MemoryError"], is_fixable=True),
    Fault("disk", "head -c 60M /dev/zero > big; sleep 15; rm big", ["request_disk = 5 MB",
          "periodic_hold = DiskUsage > RequestDisk", 'periodic_hold_reason = "disk usage exceeded"'], [("request", "disk")], is_fixable=True),
    Fault("execute-duration", "sleep 12", ["allowed_execute_duration = 2"], [("request", "time")], is_fixable=True),
    Fault("job-duration", "sleep 12", ["allowed_job_duration = 2"], [("request", "longer")], is_fixable=True),
    Fault("too-many-cores", "true", ["request_cpus = 64"], [("request", "cores")], is_fixable=True, jobs=4),
    Fault("too-much-memory", "true", ["request_memory = 1 TB"], [MEMORY], is_fixable=True),
    Fault("concurrency-limit", "true", ["concurrency_limits = planted:5"], [("request", "concurrency limit")], is_fixable=True),
    Fault("unmet-requirement", "true", ['requirements = OpSysAndVer == "SL5"'], [("request", "SL5")], is_fixable=True, jobs=2),
    Fault("missing-output-folder", "echo 1 > result", ['transfer_output_remaps = "result = $(folder)/new results/result"'], [("code", "directory")], is_fixable=True),
    Fault("not-executable", "true", ["transfer_executable = false", "executable = $(folder)/job.sh"], [("code", "permission")], is_fixable=True, setup="chmod a-x job.sh"),
]

SLURM = PROGRAM_FAULTS + [
    Fault("assertion-in-step", "srun ./check", causes=[CODE], errors=["count > 5"], files=ASSERTION, setup="cc -o check check.c"),
    Fault("syntax-error", "python3 fit.py", causes=[CODE], errors=["SyntaxError"], files=python("def fit(:"), is_wrapped=True),
    Fault("files-named-in-script", "python3 fit.py", causes=[CODE], errors=["IndexError"], files=python("[][3]"),
          setup="mkdir logs && sed -i '1a #SBATCH -e logs/%x-%j.err' job.sh"),
    Fault("broken-archive", "set -e; tar xzf input.tgz", causes=[("input", "")], errors=["gzip"], files={"input.tgz": "<html>404</html>\n"}),
    Fault("failed-prerequisite", "true", causes=[("input", "depends on")], prerequisite="exit 2"),
    Fault("memory-400-of-100", hold_memory(400, 1), ["--mem=100M"], [MEMORY], is_fixable=True, is_wrapped=True),
    Fault("memory-1200-of-100", hold_memory(1200, 1), ["--mem=100M"], [MEMORY], is_fixable=True),
    Fault("memory-per-cpu", f'[ "$1" = 0 ] || {hold_memory(300, 1)}', ["--mem-per-cpu=60M", "--cpus-per-task=2"], [MEMORY], is_fixable=True, jobs=3, good_jobs=(0,)),
    Fault("time-limit", "sleep 95", ["--time=1"], [("request", "time limit")], is_fixable=True),
    Fault("partition-time-limit", "true", ["--partition=gpu", "--time=9-00:00:00"], [("request", "partition")], is_fixable=True),
    # /dev/full stands in for the full scratch disk of one node.
    Fault("full-scratch-disk", 'set -e; scratch=/dev/null; [ "$SLURMD_NODENAME" != n02 ] || scratch=/dev/full; sleep 2; cp /etc/passwd $scratch',
          ["--cpus-per-task=3"], [("node", "")], ["No space left"], is_fixable=True, jobs=6),
]

"""What run-workload and run-endings share: the pool in DIR, and the recording in OUT."""
import glob, json, os, re, shutil, subprocess, sys, time

DIR, OUT = map(os.path.abspath, sys.argv[1:3])
HERE = os.path.dirname(os.path.abspath(__file__))
BIN = os.path.dirname(shutil.which("condor_q"))
PREFIX = os.path.dirname(BIN)
ENV = {"PATH": f"{BIN}:/usr/bin:/bin", "CONDOR_CONFIG": f"{DIR}/condor_config", "TZ": "UTC"}


def run(*argv, user=None, folder=""):
    who = dict(user=user, group=user, extra_groups=[], cwd=f"{DIR}/home/{user}/{folder}") if user else {}
    p = subprocess.run(argv, env=ENV, capture_output=True, **who)
    if p.returncode:
        sys.exit(f"{argv}: {p.stderr.decode()}{p.stdout.decode()}")
    return p.stdout


def put(path, text):
    with open(f"{DIR}/{path}", "w") as f:
        f.write(text)
    os.chmod(f"{DIR}/{path}", 0o755)


def make_home(user, folder=""):
    os.makedirs(f"{DIR}/home/{user}/{folder}", exist_ok=True)
    shutil.chown(f"{DIR}/home/{user}/{folder}", user, user)


def wait(what, condition):
    for _ in range(240):
        if condition():
            return
        time.sleep(1)
    sys.exit(f"timed out: {what}")


def crab(label, command):
    return run(f"{DIR}/home/crab", command, user="crabtw", folder=label).decode().strip()


def submit_crab_task(label, name, user, jobs, automatic=False):
    """Returns the id of the task's DAGMan job. `crab` says what `jobs` can hold."""
    make_home("crabtw", label)
    # The checkout may be where ordinary accounts cannot reach it.
    if not os.path.exists(f"{DIR}/home/crab"):
        shutil.copy(f"{HERE}/crab", f"{DIR}/home/crab")
    task = dict(label=label, name=name, user=user, jobs=jobs, automatic=automatic, environment=ENV,
                end=int(time.time()) + 30 * 86400)
    put(f"home/crabtw/{label}/task.json", json.dumps(task))
    return crab(label, "submit")


def without_local_details(data):
    data = data.replace(DIR.encode(), b"/var/lib/condor").replace(PREFIX.encode(), b"/usr/lib/condor")
    return re.sub(rb'(?im)^(103 \S+ (?:ClaimIds?|TransferKey) ")[^\n]*"$', rb'\1must-not-be-forwarded"', data)


def write(name, data):
    os.makedirs(os.path.dirname(f"{OUT}/{name}"), exist_ok=True)
    with open(f"{OUT}/{name}", "wb") as f:
        f.write(data)


def save(name, data):
    write(name, without_local_details(data))


def copy(pattern, folder):
    for path in glob.glob(f"{DIR}/{pattern}"):
        save(f"{folder}/{os.path.basename(path)}", open(path, "rb").read())

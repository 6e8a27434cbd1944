# condor_resubmit [--set 'Attribute = EXPRESSION']... [--require 'CLAUSE']... [--name SCHEDD] ID...
#
# Submits each job again from its ad in the history, without the state of its old runs. --set replaces an attribute,
# and --require adds a clause to Requirements. A job that has been resubmitted before is skipped.
condor_resubmit() (
    settings='' clauses='' schedd='' status=0
    while [ $# -gt 1 ]; do
        case $1 in
        --set) settings=$(printf '%s\n%s' "$settings" "$2") ;;
        --require) clauses="$clauses && ($2)" ;;
        --name) schedd=$2 ;;
        *) break ;;
        esac
        shift 2
    done
    for id in "$@"; do
        case $id in
        *[!0-9.]* | *.*.*) ;;
        [0-9]*.[0-9]*) continue ;;
        esac
        printf 'condor_resubmit: %s is not a job id such as 12.3\n' "$id" >&2
        exit 2
    done
    work=$(mktemp -d) || exit
    trap 'rm -rf "$work"' EXIT

    # The queue is read first, so that an earlier resubmission is found even if it ends meanwhile.
    is_retry="stringListMember(GridscopeReplaces ?: \"none\", \"$*\")"
    condor_q ${schedd:+-name "$schedd"} -long -constraint "$is_retry" >"$work/ads" || exit
    echo >>"$work/ads"
    condor_history ${schedd:+-name "$schedd"} -long \
        -constraint "$is_retry || stringListMember(strcat(ClusterId, \".\", ProcId), \"$*\")" >>"$work/ads" || exit
    IDS=" $* " SETTINGS=$settings CLAUSES=$clauses WORK=$work USER=$(id -un) condor_write_submit_files <"$work/ads" || exit

    for id in "$@"; do
        if [ -e "$work/$id.replaced" ]; then
            echo "$id was already resubmitted as $(cat "$work/$id.replaced")"
        elif [ ! -e "$work/$id.submit" ]; then
            echo "$id is not resubmitted: $(cat "$work/$id.problem" 2>/dev/null || echo 'it is not in the history')" >&2
            status=1
        elif new=$(condor_submit ${schedd:+-name "$schedd"} -terse "$work/$id.submit"); then
            printf '%s\n' "$new" | sed -n 's/^\([0-9]*\.[0-9]*\) - .*/\1/p' >"$work/$id.replaced"
            echo "$id is resubmitted as $(cat "$work/$id.replaced")"
        else
            echo "$id is not resubmitted: condor_submit failed" >&2
            status=1
        fi
    done
    exit "$status"
)

# Reads job ads, and writes ID.submit, ID.problem or ID.replaced into $WORK for each job in $IDS.
condor_write_submit_files() {
    LC_ALL=C awk '
    BEGIN {
        # The attributes that the schedd sets, and those that describe a run.
        state = "^(clusterid|procid|globaljobid|qdate|owner|user|osuser|mytype|targettype|servertime|autocluster(id|attrs)"
        state = state "|condor(version|platform)|submitversion|totalsubmitprocs|jobsubmit(file|method)|jobmaterialize.*|jobset(id|name)"
        state = state "|x509userproxy.+|authtoken.*|delegatedproxyexpiration|(initial|last)?jobstatus|enteredcurrentstatus"
        state = state "|completiondate|exit(bysignal|code|signal|status|reason)|job(exitcode|coredumped)|toe|terminationpending"
        state = state "|(last)?(hold|release|remove|requeue|vacate)reason(code|subcode)?|jobstatusonrelease|exception(name|type|hierarchy)"
        state = state "|last(match|rejmatch|remote|suspension|vacate|ckpt|checkpoint|joblease|publicclaim|shadow).*"
        state = state "|num(ckpts|holds|restarts|systemholds|vacates|shadow|(input|output)transferstarts).*"
        state = state "|numjob(starts|matches|completions|reconnects|cooldowns)|total(suspensions|jobreconnectattempts)"
        state = state "|job(current.*|(last)?startdate|runcount|finishedhookdone|disconnecteddate|aborteventlogged|cooldownexpiration)"
        state = state "|(cumulative|committed|uncommitted).*(time|cpu)|activation.*duration|firstjobmatchdate|initialwaitduration"
        state = state "|remote(host|pool|slotid|syscpu|usercpu|wallclocktime)|local(sys|user)cpu|wallclockcheckpoint|(current|origmax)hosts"
        state = state "|(public)?claimids?|startd(ipaddr|principal)|starteripaddr|shadowbday|match_.*|machineattr.*[0-9]|chirp.*"
        state = state "|(cpus|memory|disk|gpus(average|memory)?)usage|imagesize|(resident|proportional)setsize(kb)?|.*_raw"
        state = state "|.*provisioned|assignedgpus|(recent)?(block(read|write).*|stats(lifetime|ticktime)starter)|bytes(sent|recvd)|iowait"
        state = state "|network(in|out)|scratchdirfilecount|std(out|err)mtime|executedirwasencrypted|spooledoutputfiles|checkpointnumber"
        state = state "|transfer(in|out)?(queued|started|finished)|transferring(in|out)put|transfer(in|out)put(stats|filecounts))$"
    }
    function set(line,    name) {
        if (!match(line, /^[ \t]*[A-Za-z_][A-Za-z0-9_]*[ \t]*=[ \t]*/)) return
        name = substr(line, 1, RLENGTH)
        gsub(/[ \t=]/, "", name)
        spelling[tolower(name)] = name
        ad[tolower(name)] = substr(line, RLENGTH + 1)
    }
    function set_default(name, value) { if (!(tolower(name) in ad)) set(name " = " value) }
    function unquote(name) { return substr(ad[name], 2, length(ad[name]) - 2) }
    function write(name, text) { print text >(ENVIRON["WORK"] "/" name); close(ENVIRON["WORK"] "/" name) }
    function find_problem(    name) {
        if (unquote("owner") != ENVIRON["USER"]) return "it belongs to another account"
        if ("dagmanjobid" in ad) return "it is a node of a DAG. Run condor_submit_dag again"
        if (ad["jobuniverse"] != 5 && ad["jobuniverse"] != 12) return "its universe needs its submit file. Run condor_submit on that"
        if ("submit_iwd" in ad || "stageinstart" in ad) return "its files were spooled. Run condor_submit on its submit file"
        for (name in ad) if (tolower(ad[name]) ~ /[$][$][(][^)]*(proc|cluster)id/)
            return spelling[name] " depends on its job id. Run condor_submit on its submit file"
    }
    function write_submit_file(id,    name, text, value, lines, count, i) {
        for (name in ad) if (name ~ state) delete ad[name]
        # These undo what condor_submit assumes for a job with no files, arguments or environment.
        set_default("TransferIn", "true"); set_default("TransferOut", "true"); set_default("TransferErr", "true")
        set_default("TransferExecutable", "true"); set_default("Arguments", "undefined"); set_default("Environment", "undefined")
        set_default("ExecutableSize", 1); set_default("TransferInputSizeMB", 0); set_default("GridscopeRetryOf", "\"" id "\"")
        set("ImageSize = " ad["executablesize"])
        set("DiskUsage = " sprintf("%.0f", ad["executablesize"] + 1024 * ad["transferinputsizemb"]))
        set("GridscopeReplaces = \"" id "\"")
        count = split(ENVIRON["SETTINGS"], lines, "\n")
        for (i = 1; i <= count; i++) set(lines[i])
        if (ENVIRON["CLAUSES"] != "") ad["requirements"] = "(" ad["requirements"] ")" ENVIRON["CLAUSES"]
        text = "universe = " (ad["jobuniverse"] == 12 ? "local" : "vanilla") "\nexecutable = /bin/true\n"
        for (name in ad) {
            value = ad[name]
            gsub(/[$]/, "$(DOLLAR)", value)
            text = text "MY." spelling[name] " = " value "\n"
        }
        write(id ".submit", text "queue")
    }
    function end_ad(    id, problem) {
        id = ad["clusterid"] "." ad["procid"]
        if (ad["gridscopereplaces"] ~ /^"[0-9]+[.][0-9]+"$/ && unquote("owner") == ENVIRON["USER"])
            write(unquote("gridscopereplaces") ".replaced", id)
        if (ad["gridscopereplaces"] == "") delete ad["gridscopereplaces"]
        # The history lists the newest job first, and an id can have been used before.
        if (index(ENVIRON["IDS"], " " id " ") && !seen[id]++) {
            problem = ad["jobstatus"] == 3 || ad["jobstatus"] == 4 ? find_problem() : "it is still in the queue"
            if (problem != "") write(id ".problem", problem); else write_submit_file(id)
        }
        split("", ad)
    }
    NF { set($0); next }
    { end_ad() }
    END { end_ad() }'
}

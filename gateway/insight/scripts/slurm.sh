# slurm_resubmit [SBATCH_OPTION]... -- ID...
#
# Submits each ended batch job again, and the tasks of one array as one array. The options replace the job's own, except
# that --exclude adds to them. A job that has been resubmitted before is skipped. Like sbatch, this passes on the
# present environment: load the modules and set the variables that the jobs had.
slurm_resubmit() (
    set -f
    work=$(mktemp -d) || exit
    trap 'rm -rf "$work"' EXIT
    : >"$work/overrides"
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        printf '%s\n' "$1" >>"$work/overrides"
        shift
    done
    [ $# -gt 1 ] || { echo 'usage: slurm_resubmit [SBATCH_OPTION]... -- ID...' >&2; exit 2; }
    shift
    status=0
    for job in $(printf '%s\n' "$@" | sed 's/_.*//' | sort -un); do
        # shellcheck disable=SC2046
        slurm_resubmit_job "$job" $(printf '%s\n' "$@" | grep -E "^$job(_[0-9]+)?\$" | sort -u) || status=1
    done
    for id in $(printf '%s\n' "$@" | grep -Ev '^[0-9]+(_[0-9]+)?$'); do
        printf '%s is not resubmitted: it is not a job id such as 1001 or 1002_5\n' "$id" >&2
        status=1
    done
    exit "$status"
)

# Resubmits one job or array. JOB ID...
slurm_resubmit_job() (
    job=$1 status=0 ids=''
    shift
    [ $# -gt 0 ] || exit 1
    field() { SLURM_TIME_FORMAT=${2:-%s} sacct -X -n -P -j "$sample" -o "$1"; }
    refuse() {
        printf '%s is not resubmitted: %s.\n  Check the quotes and options of this command, and run it in %s:\n  %s\n' \
            "${ids# }" "$1" "$folder" "$line" >&2
        [ ! -s "$work/overrides" ] || echo "  with $(paste -s -d ' ' "$work/overrides")" >&2
        exit 1
    }
    sacct -X -n -P -j "$job" -o JobID,User,State >"$work/states" || exit
    for id in "$@"; do
        if grep -Eq "^$id\|$(id -un)\|(BOOT_F|CANCEL|COMPLETED|DEADLINE|FAILED|NODE_F|OUT_OF|PREEMPT|TIMEOUT)" "$work/states"; then
            ids="$ids $id" sample=$id
        else
            echo "$id is not resubmitted: sacct shows no ended job of yours with that id" >&2
            status=1
        fi
    done
    [ -n "$ids" ] || exit 1
    line=$(field SubmitLine) && folder=$(field WorkDir) && name=$(field JobName) || exit
    first=$(printf '%s\n' "$line" | sed -n 's/.*gridscope-retry-of=\([0-9]*\).*/\1/p' | head -n 1)
    marker=gridscope-retry-of=${first:-$job}

    # A later job with the same marker and index is an earlier resubmission. sacct shows a new job only after a while.
    { squeue -h -r -t all -u "$(id -un)" -o '%i %k' && sacct -X -n -P --name "$name" -S "$(field Submit standard)" -o JobID,SubmitLine; } |
        sed -n "s/^\([0-9_]*\)[ |].*$marker\( .*\)\{0,1\}\$/\1/p" >"$work/retries"
    remaining='' indexes=''
    for id in $ids; do
        index=${id#"$job"}
        retry=$(grep -Ex "[0-9]+$index" "$work/retries" | sort -n | tail -n 1)
        if [ -n "$retry" ] && [ "${retry%_*}" -gt "$job" ]; then
            echo "$id was already resubmitted as $retry"
        else
            remaining="$remaining $id" indexes=${indexes:+$indexes,}${index#_}
        fi
    done
    ids=$remaining
    [ -n "$ids" ] || exit "$status"
    cd "$folder" || refuse "its folder is gone"

    # The controller has the script for a few minutes after the end, and the accounting if the site stores scripts.
    scontrol write batch_script "$sample" - >"$work/script" 2>/dev/null || :
    head -n 1 "$work/script" | grep -q '^#!' || sacct --batch-script -j "$job" 2>/dev/null | sed -n '/^#!/,$p' >"$work/script"
    LINE=$line NAME=$name FOLDER=$folder COMMENT=$(field Comment) MEMORY=$(field ReqMem) PARTITION=$(field Partition) \
        NODES=$(field NodeList) MARKER=$marker INDEXES=$indexes WORK=$work slurm_rebuild_command >"$work/words" ||
        refuse "$(tail -n 1 "$work/words")"

    set --
    while IFS= read -r word; do
        case $word in
        --wrap) word=--wrap=$(cat "$work/wrap") ;;
        "script "*)
            word=${word#script }
            [ -s "$work/script" ] || [ "$(date -r "$word" +%s)" -le "$(field Submit)" ] ||
                refuse "its script has changed since"
            # The copy stays, so that the new job can be resubmitted in its turn.
            if ! cmp -s "$work/new-script" "$word"; then
                word=$folder/.gridscope-retry-$job-$$.sh
                (umask 077 && cat "$work/new-script" >"$word") || refuse "its script cannot be copied"
            fi
            ;;
        "argument "*) word=${word#argument } ;;
        esac
        set -- "$@" "$word"
    done <"$work/words"
    new=$(sbatch --parsable "$@" </dev/null) || refuse "sbatch failed"
    for id in $ids; do echo "$id is resubmitted as ${new%%;*}${id#"$job"}"; done
    exit "$status"
)

# Prints the words of the new sbatch command, one a line, or else the reason why there is none. Slurm has joined the
# words of the old command, $LINE, with spaces. Writes the text of --wrap or the script into $WORK.
slurm_rebuild_command() {
    LC_ALL=C awk '
    function fail(reason) { print reason; exit 1 }
    function read_file(path,    text, line) { while ((getline line <path) > 0) text = text line "\n"; close(path); return text }
    function join(from, to,    text) { for (text = words[from]; from < to;) text = text " " words[++from]; return text }
    function starts(text, start) { return start != "" && substr(text, 1, length(start)) == start }

    # Returns the long name of an option, or "" if it is unknown. The help of sbatch leaves some options out.
    function long_name(word,    name, known, found) {
        if (word !~ /^--./) return short[substr(word, 1, 2)]
        name = substr(word, 3); sub(/=.*/, "", name)
        if (name in takes_value) return name
        for (known in takes_value) if (starts(known, name)) { if (found != "") return ""; found = known }
        return found == "" && !is_in_wrap && word ~ /=/ ? name : found
    }
    # Reads the option at words[i] into `option`, `value` and `has_value`. Returns the next index, or 0 if there is none.
    function read_option(i,    known, text) {
        if ((option = long_name(words[i])) == "") return 0
        if (words[i] ~ /^--/) { has_value = index(words[i], "="); value = substr(words[i], has_value + 1) }
        else { value = substr(words[i], 3); has_value = value != ""; if (has_value && !takes_value[option]) return 0 }
        if (!has_value && takes_value[option]) { if (++i > count) return 0; value = words[i]; has_value = 1 }
        # A value can be known to have spaces: a name, a comment, or a path in the folder of the job.
        known = option == "job-name" ? ENVIRON["NAME"] : option == "comment" ? ENVIRON["COMMENT"] : ENVIRON["FOLDER"]
        if (has_value && i < count && starts(value " " join(i + 1, count), known))
            while (length(value) < length(known)) value = value " " words[++i]
        return i + 1
    }
    function keep_option() {
        own[option] = value
        if (option == "array" && value ~ /%/) throttle = substr(value, index(value, "%"))
        if (option ~ /^(array|begin|chdir|comment|deadline|dependency|exclude|hold|job-name|parsable|quiet|wait)$/) return
        if (!(option in overridden) && !(option ~ memory && "memory" in overridden))
            options = options "--" option (has_value ? "=" value : "") "\n"
    }
    # Whether the words from i to the end are options, with no value that looks like a part of a shell command.
    function are_options(i) {
        while (i && i <= count) { i = read_option(i); if (has_value && value ~ /["\047;|&<>()$\n]/ && option != "comment") return 0 }
        return i
    }
    # Splits the words from i on into the text of --wrap and the options after it.
    function read_wrap(i,    text, end) {
        if (sub(/^--wr[a-z]*=/, "", words[i]) == 0) i++
        if (script != "") {
            text = script; sub(/^[^\n]*\n[^\n]*\n\n/, "", text); sub(/\n$/, "", text)
            for (end = i; end < count && length(join(i, end)) < length(text);) end++
            if (join(i, end) != text && join(i, end) "\n" != text) fail("its stored script differs from its command")
        } else {
            is_in_wrap = 1
            for (end = i; end < count && !are_options(end + 1);) end++
            is_in_wrap = 0
            if (end < count) {
                read_option(end + 1)
                if (option in own || value != ENVIRON[confirmed_by[option]] || value == "" || join(i, end) ~ /srun|sbatch/)
                    fail(words[end + 1] " may belong to sbatch or to the wrapped command")
            }
            text = join(i, end)
        }
        printf "%s", text >(ENVIRON["WORK"] "/wrap")
        for (i = end + 1; i <= count; keep_option()) if (!(i = read_option(i))) fail("its options cannot be told apart")
        last_words = "--wrap\n"
        return text
    }
    # Finds the script, whose path may have spaces, among the words from i on. Returns the index of its last word.
    function find_script(i,    end, path) {
        for (end = i; end <= count && ("chdir" in own ? words[i] ~ /^\// : 1); end++) {
            path = join(i, end)
            if (is_script(path)) { if (script == "") script = read_file(path ~ /^\// ? path : "./" path); return end }
        }
        for (end = i; end <= count && script != ""; end++) {
            path = join(i, end); sub(/.*\//, "", path)
            if (path == ENVIRON["NAME"] || (end == i && path ~ /[.](sh|sbatch|slurm|job)$/)) return end
        }
        fail("its script cannot be found")
    }
    function is_script(path,    quoted) {
        quoted = path; gsub(/\047/, "\047\"\047\"\047", quoted)
        return system("p=\047" quoted "\047; [ -f \"$p\" ] && head -c 2 <\"$p\" | grep -q \047#!\047") == 0
    }
    # Fails unless the words from i on can be only one list of arguments, going by the words and by the script.
    function check_arguments(i,    n, highest, bare) {
        if (i >= count) return
        for (n = 1; n <= 9; n++) if (script ~ "[$][{]?" n) highest = n
        if (highest == count - i + 1) return
        if (script ~ /^#![^\n]*sh[ \n]/ && script !~ /[$][{]?[@*]|getopts|shift/) {
            if (highest == "" || highest > count - i + 1) return
            fail("its arguments have lost their quotes")
        }
        if (script ~ /[^"][$][@*]/ && script !~ /"[$][{]?@/ && highest == "") return
        for (; i <= count; i++) {
            if (words[i] == "" || (bare && words[i] !~ /^-/ && words[i] !~ /=/)) fail("its arguments have lost their quotes")
            bare = words[i] !~ /^-/
        }
    }
    # Reads the #SBATCH lines. sbatch refuses two kinds of memory request, so a replaced request is taken out.
    function read_directives(    lines, total, n, text, i, line) {
        total = split(script, lines, "\n")
        for (n = 1; n <= total && lines[n] ~ /^[ \t]*(#|$)/; n++) if (lines[n] ~ /^#SBATCH/) {
            line = lines[n]; sub(/[ \t]#.*/, "", line)
            count = split(line, words, " ")
            for (i = 2; i && i <= count;) if ((i = read_option(i))) {
                while (value ~ /^("[^"]*|\047[^\047]*)$/ && i <= count) value = value " " words[i++]
                gsub(/^["\047]|["\047]$/, "", value)
                in_script[option] = value
                if (option ~ memory && "memory" in overridden && !(option in overridden))
                    sub(/--mem(-per-[cg]pu)?[= \t]+[^ \t]+/, "", lines[n])
            }
        }
        for (n = 1; n < total; n++) text = text lines[n] "\n"
        printf "%s", text >(ENVIRON["WORK"] "/new-script")
    }
    function own_value(name) { return name in own ? own[name] : name in in_script ? in_script[name] : "" }

    BEGIN {
        memory = "^mem(-per-[cg]pu)?$"
        confirmed_by["mem"] = "MEMORY"; confirmed_by["job-name"] = "NAME"; confirmed_by["partition"] = "PARTITION"
        split("acctg-freq hint kill-on-invalid-dep ntasks-per-gpu open-mode prefer tres-per-task", words, " ")
        for (i in words) takes_value[words[i]] = 1
        while (("sbatch --help" | getline line) > 0) if (match(line, /^ +(-[A-Za-z], )?--[a-z-]+/)) {
            name = substr(line, 1, RLENGTH); sub(/.*--/, "", name)
            takes_value[name] = substr(line, RLENGTH + 1, 1) == "=" || name ~ /^(container|export|mem|wrap)$/
            if (match(line, /^ +-[A-Za-z],/)) short[substr(line, RLENGTH - 2, 2)] = name
        }
        count = split(read_file(ENVIRON["WORK"] "/overrides"), words, "\n") - 1
        for (i = 1; i <= count;) {
            if (!(i = read_option(i))) fail("sbatch does not know one of the new options")
            if (option == "exclude") { excluded = excluded "," value; continue }
            overridden[option]; if (option ~ memory) overridden["memory"]
            overrides = overrides "--" option (has_value ? "=" value : "") "\n"
        }

        script = read_file(ENVIRON["WORK"] "/script")
        count = split(ENVIRON["LINE"], words, "[ ]")
        if (count == 0) fail("sacct does not show the command that submitted it")
        if (words[1] !~ /(^|\/)sbatch$/) fail("it was not submitted with sbatch")
        for (i = 2; i <= count && words[i] ~ /^-/ && long_name(words[i]) != "wrap"; keep_option())
            if (!(i = read_option(i))) fail("its options cannot be told apart")
        if (i <= count && words[i] ~ /^-/) script = read_wrap(i)
        else {
            if (i > count && script == "") fail("its script came from standard input, and Slurm no longer has it")
            end = i > count ? count : find_script(i)
            if (i <= count && join(i, count) ~ /\n/) fail("an argument has a line break")
            check_arguments(end + 1)
            last_words = "script " (i > count ? "/dev/null" : join(i, end)) "\n"
            while (end < count) last_words = last_words "argument " words[++end] "\n"
            read_directives()
        }

        if (ENVIRON["NODES"] ~ /^None/ && own_value("dependency") ~ /after|^[0-9]/) fail("it never ran, and depends on other jobs")
        if (ENVIRON["INDEXES"] != "" && script ~ /SLURM_ARRAY_TASK_(COUNT|MIN|MAX|STEP)/) fail("its script uses the size of its array")
        if (own_value("chdir") != "" && script ~ /SLURM_SUBMIT_DIR/) fail("the folder in which it was submitted is unknown")
        if ((ENVIRON["NAME"] ENVIRON["FOLDER"] ENVIRON["COMMENT"]) ~ /\n/ || options ~ /\n[^-]/) fail("an option has a line break")
        comment = ENVIRON["COMMENT"] != "" ? ENVIRON["COMMENT"] : own_value("comment")
        sub(/;?gridscope-retry-of=[0-9]+$/, "", comment)
        if (own_value("exclude") != "") excluded = "," own_value("exclude") excluded
        if (!("array" in own) && own_value("array") ~ /%/) throttle = substr(own_value("array"), index(own_value("array"), "%"))

        print "--comment=" comment (comment != "" ? ";" : "") ENVIRON["MARKER"]
        print "--job-name=" ENVIRON["NAME"]
        if ("chdir" in in_script) print "--chdir=" ENVIRON["FOLDER"]
        if (ENVIRON["INDEXES"] != "") print "--array=" ENVIRON["INDEXES"] throttle
        if (excluded != "") print "--exclude=" substr(excluded, 2)
        if (own_value("dependency") ~ /singleton/) print "--dependency=singleton"; else if ("dependency" in in_script) print "--dependency="
        printf "%s%s%s", options, overrides, last_words
    }'
}

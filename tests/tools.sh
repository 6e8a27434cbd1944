# shellcheck shell=bash
# Sourced by tests/run, tests/bench, tests/fuzz/run and the scripts in packaging: installs the outside programs that they lack.

# Ordinary accounts must be able to reach HTCondor's daemons, so they cannot live in a home folder.
tools=${GRIDSCOPE_TEST_TOOLS:-/var/tmp/gridscope-tools}

# Installs Debian packages, each given as COMMAND=PACKAGE, whose command is missing.
need_packages() {
    local missing=() pair sudo=()
    for pair in "$@"; do
        command -v "${pair%%=*}" >/dev/null || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get -qq update &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs packages from conda-forge in a folder of their own, unless FILE is in it. FOLDER FILE PACKAGE...
need_conda() {
    local folder=$1 file=$2 conda
    shift 2
    [ ! -e "$folder/$file" ] || return 0
    conda=$(command -v micromamba mamba conda | head -n 1)
    [ -n "$conda" ] || { echo "$* comes from conda-forge: install micromamba" >&2; return 1; }
    install -d -m 755 "$tools"
    "$conda" create -q -y -p "$folder" -c conda-forge "$@"
}

# Puts HTCondor's clients and Python bindings in $clients.
need_htcondor_clients() {
    clients=$tools/htcondor-clients
    need_conda "$clients" bin/condor_history htcondor=25.7
}

# Installs OpenSearch, and a Python with Elasticsearch's own client.
need_opensearch() {
    export GRIDSCOPE_TEST_OPENSEARCH=$tools/opensearch GRIDSCOPE_TEST_PYTHON=$tools/search-client/bin/python
    need_conda "$GRIDSCOPE_TEST_OPENSEARCH" libexec/opensearch opensearch=3.5
    need_conda "$tools/search-client" bin/python elasticsearch=9.3
}

# Installs a C compiler that links against EL8's glibc in $el8. Its tools' paths begin with $el8_tool.
need_el8_compiler() {
    local platform=linux-64
    [ "$(uname -m)" = x86_64 ] || platform=linux-$(uname -m)
    el8=$tools/el8
    el8_tool=$el8/bin/$(uname -m)-conda-linux-gnu
    need_conda "$el8" bin/patchelf "gcc_impl_$platform=13" "sysroot_$platform=2.28" patchelf
}

# Builds cargo-fuzz, unless there is one, and puts it on PATH.
need_cargo_fuzz() {
    PATH=$PATH:$tools/cargo-fuzz/bin
    ! command -v cargo-fuzz >/dev/null || return 0
    install -d -m 755 "$tools"
    CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --root "$tools/cargo-fuzz" cargo-fuzz@0.13.2
}

need_mail_server() {
    export GRIDSCOPE_TEST_MAIL_PYTHON=$tools/mail-server/bin/python
    need_conda "$tools/mail-server" bin/python aiosmtpd=1.4
}

# Installs packages from PyPI in a folder of their own, which all accounts can use. FOLDER PACKAGE...
need_venv() {
    local folder=$1
    shift
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
    # Debian's venv module works only with python3-venv, which has no command of its own.
    /usr/bin/python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv=python3-venv
    install -d -m 755 "$tools"
    (
        umask 022
        /usr/bin/python3 -m venv --clear "$folder" && "$folder/bin/pip" install --quiet "$@" && echo "$*" >"$folder/installed"
    )
}

# Installs Snakemake with its Slurm executor, and dask-jobqueue.
need_workflow_tools() {
    export GRIDSCOPE_TEST_WORKFLOWS=$tools/workflows
    need_venv "$GRIDSCOPE_TEST_WORKFLOWS" snakemake==9.27.2 snakemake-executor-plugin-slurm==2.8.0 dask-jobqueue==0.9.0 distributed==2026.11.0
}

need_duckdb() {
    export GRIDSCOPE_TEST_DUCKDB_PYTHON=$tools/duckdb/bin/python
    need_venv "$tools/duckdb" duckdb==2.0.1
}

# Installs npm's oidc-provider, which tests/oidc/provider.js runs.
need_oidc_provider() {
    need_node_modules tests/oidc
}

# Starts a node on a free port, with a heap of this size. stop_opensearch ends it and removes its data.
start_opensearch() {
    local port=19200
    while (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 1)); done
    node_folder=$(mktemp -d -p /var/tmp)
    GRIDSCOPE_TEST_CLUSTER=$(HEAP=$1 tests/opensearch/start-node "$GRIDSCOPE_TEST_OPENSEARCH" "$node_folder" "$port")
    export GRIDSCOPE_TEST_CLUSTER
}

stop_opensearch() {
    [ -n "${node_folder-}" ] || return 0
    tests/opensearch/start-node --stop "$node_folder"
    rm -r "$node_folder"
}

# Names the folder in which tests/htcondor/start-pool unpacks the daemons on first use.
need_htcondor_daemons() {
    need_packages /usr/bin/python3=python3 setpriv=util-linux runuser=util-linux
    install -d -m 755 "$tools"
    export GRIDSCOPE_TEST_CONDOR=$tools/htcondor-daemons
}

# Unpacks Debian packages in a folder, unless that was done. Installing a server would start it, on every interface. FOLDER PACKAGE...
need_unpacked() {
    local folder=$1 deb
    shift
    [ ! -e "$folder/usr" ] || return 0
    install -d -m 755 "$folder"
    (cd "$folder" && { apt-get -qq download "$@" || { apt-get -qq update && apt-get -qq download "$@"; }; })
    for deb in "$folder"/*.deb; do dpkg-deb -x "$deb" "$folder"; done
}

need_node_exporter() {
    need_unpacked "$tools/node-exporter" prometheus-node-exporter
    PATH=$PATH:$tools/node-exporter/usr/bin
}

need_prometheus() {
    export GRIDSCOPE_TEST_PROMETHEUS=$tools/prometheus
    need_unpacked "$GRIDSCOPE_TEST_PROMETHEUS" prometheus prometheus-alertmanager
    # Debian's Alertmanager looks for its templates in this folder only.
    local templates=/usr/share/prometheus/alertmanager sudo=()
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    [ -e $templates/default.tmpl ] || "${sudo[@]}" install -D -m 644 -t $templates "$GRIDSCOPE_TEST_PROMETHEUS$templates"/*.tmpl
}

# Unpacks OpenLDAP's server, with the libraries that it needs beyond those of ldap-utils.
need_slapd() {
    export GRIDSCOPE_TEST_SLAPD=$tools/slapd
    need_packages ldapsearch=ldap-utils
    need_unpacked "$GRIDSCOPE_TEST_SLAPD" slapd libltdl7 libwrap0
}

need_pandas() {
    export GRIDSCOPE_TEST_PANDAS_PYTHON=$tools/pandas/bin/python
    need_venv "$tools/pandas" pandas==2.3.3 requests==2.32.5
}

# Unpacks Debian's IGTF bundle as one trust directory, without making the host trust it.
need_igtf_bundle() {
    export GRIDSCOPE_TEST_IGTF=$tools/igtf
    [ ! -d "$GRIDSCOPE_TEST_IGTF" ] || return 0
    local work deb packages=(igtf-policy-classic igtf-policy-mics igtf-policy-iota)
    work=$(mktemp -d)
    chmod 777 "$work"
    (cd "$work" && { apt-get -qq download "${packages[@]}" || { apt-get -qq update && apt-get -qq download "${packages[@]}"; }; })
    for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$work/files"; done
    mkdir "$work/all"
    cp -P "$work"/files/usr/share/igtf-policy/*/* "$work/all"
    install -d -m 755 "$tools"
    mv "$work/all" "$GRIDSCOPE_TEST_IGTF"
    rm -r "$work"
}

# PROJECT: a folder with a package-lock.json.
need_node_modules() {
    npm --prefix "$1" ci --ignore-scripts --no-audit --no-fund --loglevel=error
}

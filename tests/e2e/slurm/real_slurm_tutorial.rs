//! The tutorial for a centre, on a throw-away host with real packages, Slurm, Prometheus and Alertmanager.

use std::fs::Permissions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;

use crate::support::manual::Reader;
use crate::support::prometheus::{self, Alertmanager};
use crate::support::slurm::Cluster;
use crate::support::*;

const PAGE: &str = "docs/tutorial-centre.md";

#[test]
#[ignore = "needs root, Slurm, Prometheus and Alertmanager: run tests/run --all"]
fn a_centre_gets_from_packages_to_users_an_alert_and_accounting() {
    let page = std::fs::read_to_string(repository().join(PAGE)).unwrap();
    assert_eq!(page.lines().filter(|line| line.starts_with("sudo")).count(), 9, "the page promises nine commands");
    let (cluster, alertmanager) =
        (Cluster::start(&[("PORT_BASE", "18210"), ("POLICY", "centre")]), Alertmanager::start());
    cluster.submit("-J fit", "sleep 2; exit 3");
    cluster.as_account("hpcben", &["sbatch", "-J", "fold", "--qos=high", "--wrap", "sleep 2"]);

    let mut reader = Reader::of(PAGE);
    std::fs::set_permissions(reader.files.path(""), Permissions::from_mode(0o755)).unwrap();
    let mut host = command(repository().join("tests/centre/new-host"));
    host.arg(reader.files.path("")).arg(binary("")).arg(cluster.0.path("bed"));
    let mut host = Daemon(host.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let pid = BufReader::new(host.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    reader.log_in(&pid, "root");

    // The centre's own Prometheus.
    let alerting = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nalerting: {{alertmanagers: [{{static_configs: [{{targets: ['{}']}}]}}]}}\n",
        alertmanager.address
    );
    reader.files.write("alerting", alerting);
    reader.enter(&format!(
        "id prometheus || useradd --system prometheus; install -m 644 alerting /etc/prometheus/prometheus.yml; install -d -o prometheus /run/tsdb
        setsid -f runuser -u prometheus -- {} --config.file /etc/prometheus/prometheus.yml --storage.tsdb.path /run/tsdb \
        --web.listen-address 127.0.0.1:0 </dev/null >/run/prometheus.log 2>&1",
        prometheus::program("prometheus")
    ));

    reader.run("sudo apt install*");
    // The test's gateway takes a free port, and its alerts do not wait for minutes.
    let address = format!("127.0.0.1:{}", free_port());
    reader.replace("127.0.0.1:8470", &address);
    reader.enter(&format!("echo 'OPTIONS=--listen {address}' >/etc/gridscope/gateway.env; sed -i 's/for: 5m/for: 3s/' /usr/share/gridscope/alerts.yml"));
    reader.run("sudo systemctl enable --now gridscope");
    eventually(|| std::net::TcpStream::connect(&address).map_err(|_| reader.enter("cat /run/gridscope.log")));
    reader.run("sudo -u gridscope gridscope invite*");
    reader.run("sudo -u gridscope gridscope token*");
    let edit = |reader: &mut Reader, file: &str, language: &str| {
        reader.leave_out(&format!("sudoedit {file}"), "the test appends the block");
        let block = reader.block(language);
        reader.files.write("block", block);
        reader.enter(&format!("cat block >>{file}"));
    };
    edit(&mut reader, "/etc/prometheus/prometheus.yml", "yaml");
    reader.run("sudo systemctl reload prometheus");
    eventually_equal(|| alertmanager.firing("labels/alertname"), json!([["GridscopeNoAgent"]]));

    eventually_equal(|| json!(cluster.as_user(&["squeue", "-h"])), json!(""));
    edit(&mut reader, "/etc/gridscope/agent.toml", "toml");
    reader.run("sudo systemctl enable --now gridscope-agent@slurm");
    eventually_equal(|| alertmanager.firing("labels/alertname"), json!([]));

    reader.log_in(&pid, "hpcben");
    eventually_equal(
        || pick(&reader.json("gridscope jobs"), "name user state"),
        json!([["fold", "hpcben", "succeeded"]]),
    );
    reader.log_in(&pid, "hpcada");
    assert_mentions(&reader.enter("gridscope jobs 2>&1"), &["this host's gateway, as hpcada at hpc"]);
    let words = Vec::from_iter(reader.enter("gridscope status").split_whitespace().map(String::from));
    reader.replace("2027-01-01 07:21", &words[words.len() - 2..].join(" "));
    reader.run("gridscope status");
    assert_mentions(&reader.run("gridscope open"), &[&address]);

    // The cluster is minutes old, so the days around today stand for last month.
    reader.log_in(&pid, "root");
    let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(48);
    reader.replace(
        "--since 2026-12-01 --until 2027-01-01",
        &format!("--since yesterday --until {}", tomorrow.strftime("%F")),
    );
    reader.run("sudo -u gridscope gridscope report*");
    assert_mentions(&reader.enter("cat december.csv"), &["Billing-hours", ",physics,cpu,normal,", ",bio,cpu,high,"]);
    reader.finish();
}

//! Unix accounts that are signed in by the kernel's peer credentials. Every Debian has the accounts used here.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use serde_json::{Value, json};

use super::sessions::Browser;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::*;

const USERS: [&str; 2] = ["daemon", "bin"];

/// A host with the programs, and a folder for sign-in sockets.
struct Host(Bench);

impl Host {
    fn new() -> Host {
        let files = Bench::embedded();
        std::fs::create_dir(files.path("run")).unwrap();
        for program in ["gridscope", "gridscope-agent"] {
            std::fs::copy(binary(program), files.path(program)).unwrap();
        }
        for name in ["", "run", "gridscope", "gridscope-agent"] {
            std::fs::set_permissions(files.path(name), Permissions::from_mode(0o755)).unwrap();
        }
        Host(files)
    }

    fn inside(&self, mut command: Command) -> Command {
        command
            .env("GRIDSCOPE_SIGN_IN_DIR", self.0.path("run"))
            .env("PATH", self.0.path(""))
            .current_dir(self.0.path(""));
        command
    }

    fn as_account(&self, account: &str, arguments: &[&str]) -> Command {
        let mut command = self.inside(command("/usr/bin/setpriv"));
        command.args(["--reuid", account, "--regid", account, "--clear-groups"]).args(arguments);
        command
    }

    fn run(&self, account: &str, arguments: &[&str]) -> Output {
        self.as_account(account, &[&["gridscope"], arguments].concat()).output().unwrap()
    }

    fn job_ids(&self, account: &str) -> Value {
        json!(text(&self.run(account, &["jobs", "--format", "ids"]).stdout))
    }

    /// Sends a request of the account's own making to root's socket.
    fn post(&self, account: &str, path: &str, query: &str, headers: &[&str]) -> Value {
        let (socket, body) = (self.0.path("run/root/sign-in.sock"), json!({ "query": query }).to_string());
        let mut curl = self.as_account(account, &["/usr/bin/curl", "-s", "--unix-socket", &socket, "-d", &body]);
        curl.args(headers.iter().flat_map(|header| ["-H", header])).arg(format!("http://localhost{path}"));
        serde_json::from_str(&stdout(curl.output().unwrap())).unwrap_or_default()
    }

    fn assert_users_are_themselves(&self, gateway: &Gateway, origin: &str) {
        eventually_equal(|| self.job_ids(USERS[0]), json!("1.0\n"));
        assert_eq!(self.job_ids(USERS[1]), "2.0\n");
        assert_mentions(
            &text(&self.run("bin", &["status"]).stderr),
            &[&format!("this host's gateway, as bin at {origin}")],
        );
        assert!(!self.run("bin", &["why", "1.0"]).status.success());
        assert_mentions(&text(&self.run("bin", &["token", "--role", "admin"]).stderr), &["admin"]);

        let admin = format!("authorization: Bearer {}", gateway.admin_token);
        let posing = self.post("bin", "/graphql", "{ me { user roles } }", &["gridscope-account: daemon", &admin]);
        assert_eq!(posing["data"]["me"], json!({ "user": "bin", "roles": ["user"] }));
        assert!(self.post("bin", "/graphql", "mutation { createToken(role: admin) { id } }", &[])["data"].is_null());
        for path in ["/ingest", "/import", "/operate"] {
            assert_eq!(self.post("bin", path, "", &[]), Value::Null, "{path}");
        }
        assert_mentions(&self.post("root", "/graphql", "{ me { user } }", &[]).to_string(), &["no-sign-in"]);

        let browser = Browser::follow_link(gateway, &stdout(self.run("bin", &["open", "--print"]))).unwrap();
        let seen = browser.query(gateway, "{ jobs { nodes { schedulerId } } }").json();
        assert_eq!(seen["data"]["jobs"]["nodes"], json!([{ "schedulerId": "2.0" }]));
    }
}

fn jobs_of_both() -> String {
    ad::history(&[1, 2].map(|cluster| Ad::completed(cluster, 60, 0).text("Owner", USERS[cluster as usize - 1])))
}

#[test]
#[ignore = "needs root: run tests/run --all"]
fn up_signs_each_account_in_as_itself() {
    let (host, bench) = (Host::new(), Bench::new());
    bench.write("spool/history", jobs_of_both());
    bench.write("spool/job_queue.log", agent::QUEUE_HEADER);
    bench.write(
        "data/gridscope.toml",
        format!("[htcondor]\nspool = '{}'\n[node]\nenabled = false", bench.path("spool")),
    );
    let gateway = Gateway::spawn(&bench, host.inside(bench.command(&["up"])));
    host.assert_users_are_themselves(&gateway, "local");
}

#[test]
#[ignore = "needs root: run tests/run --all"]
fn an_agent_signs_accounts_in_only_at_its_origin_and_only_if_it_was_invited_to() {
    let (host, bench) = (Host::new(), Bench::with(&[Ad::completed(9, 60, 0).text("Owner", "bin")]));
    let gateway = Gateway::start(&bench, &["serve"]);
    let invite = |options: &str| {
        let invitation = gateway.ask(&format!("mutation {{ inviteAgent(origin: \"hpc\" {options}) {{ token }} }}"));
        Site::new(&gateway.url, invitation["inviteAgent"]["token"].as_str().unwrap())
    };
    let mut site = invite("");
    site.append("history", &jobs_of_both());
    site.spawn(host.inside(site.command("run", &[])));
    site.logged("signing this host's accounts in");
    assert_mentions(&text(&host.run("bin", &["jobs"]).stderr), &["there is no source of jobs"]);
    site.kill();

    let mut site = invite("signsInUsers: true");
    site.append("history", &jobs_of_both());
    site.spawn(host.inside(site.command("run", &[])));
    host.assert_users_are_themselves(&gateway, "hpc");
    let doctor = host.inside(site.command("doctor", &[])).output().unwrap();
    assert_mentions(&text(&doctor.stdout), &["reports as hpc", "agrees with the gateway's", "sign-in.sock"]);
    site.kill();

    // An account that could set a socket up itself is not believed.
    std::fs::set_permissions(host.0.path("run"), Permissions::from_mode(0o1777)).unwrap();
    let mut impostor = host.as_account("daemon", &["gridscope-agent", "sign-in", "--gateway", &gateway.url]);
    impostor.env("BEARER_TOKEN", &site.token);
    site.spawn(impostor);
    site.logged("run/daemon/sign-in.sock");
    let refused = host.run("bin", &["jobs"]);
    assert_mentions(&text(&refused.stderr), &["other accounts than root can write"]);
    assert!(refused.stdout.is_empty());
}

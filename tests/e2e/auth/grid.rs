//! Grid certificates through real handshakes, on the throw-away PKI that `tests/grid/make-pki` builds.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::gateway::Gateway;
use crate::support::*;

const USERS: &str = "/DC=org/DC=example/OU=Users";
const LENIENT_OPENSSL: &str =
    "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nCipherString = DEFAULT:@SECLEVEL=0\n";
const ME: &str = "{ me { subject fqans warnings } }";

/// Built once a run, as proxies last 12 hours.
static PKI: LazyLock<String> = LazyLock::new(|| {
    let folder = format!("{}/pki", env!("CARGO_TARGET_TMPDIR"));
    _ = std::fs::remove_dir_all(&folder);
    stdout(command(repository().join("tests/grid/make-pki")).arg(&folder).output().unwrap());
    folder
});

/// A gateway on its own copy of the PKI.
struct Site {
    gateway: Gateway,
    bench: Bench,
}

impl Site {
    fn start(settings: &str) -> Site {
        let bench = Bench::new();
        stdout(command("cp").args(["-a", &PKI, &bench.path("pki")]).output().unwrap());
        bench.write("data/gridscope.toml", settings);
        let mut serve = bench.command(&["serve", "--cert", "creds/gateway.crt", "--key", "creds/gateway.key"]);
        serve.current_dir(bench.path("pki")).envs([
            ("X509_CERT_DIR", "certificates"),
            ("X509_VOMS_DIR", "vomsdir"),
            ("GRIDMAP", "grid-mapfile"),
        ]);
        Site { gateway: Gateway::spawn(&bench, serve), bench }
    }

    fn in_pki(&self, program: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
        let mut command = command(program);
        command.current_dir(self.bench.path("pki"));
        command
    }

    /// The answer, with its HTTP status under `status`.
    fn curl(&self, credential: &str, query: &str, options: &[&str]) -> Value {
        let mut curl = self.in_pki("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            "ca.pem",
            "--cert",
            &format!("creds/{credential}.pem"),
            "-w",
            "\n%{http_code}",
        ]);
        // Otherwise curl itself refuses to send a certificate signed with SHA-1.
        curl.args(["--ciphers", "DEFAULT:@SECLEVEL=0"])
            .env("OPENSSL_CONF", self.bench.write("openssl.cnf", LENIENT_OPENSSL));
        let output = stdout(
            curl.args(options)
                .args(["-d", &json!({ "query": query }).to_string(), &format!("{}/graphql", self.gateway.url)])
                .output()
                .unwrap(),
        );
        let (body, status) = output.rsplit_once('\n').unwrap();
        let mut answer: Value = serde_json::from_str(body).unwrap();
        answer["status"] = status.parse::<u16>().unwrap().into();
        answer
    }

    fn gridscope(&self, credential: &str, arguments: &[&str]) -> std::process::Output {
        let variables =
            [("X509_USER_PROXY", format!("creds/{credential}.pem")), ("X509_CERT_DIR", "certificates".into())];
        self.in_pki(binary("gridscope"))
            .args(arguments)
            .args(["--url", &self.gateway.url])
            .envs(variables)
            .output()
            .unwrap()
    }

    fn revoke_erin(&self) {
        self.shell("cd work/grid; openssl ca -config ca.cnf -revoke ../../creds/erin.crt; openssl ca -config ca.cnf -gencrl -out new
        mv new ../../certificates/$(openssl x509 -in ca.crt -noout -subject_hash).r0");
    }

    fn shell(&self, script: &str) -> String {
        stdout(
            self.in_pki("sh")
                .args(["-ec", script])
                .env("ADDRESS", self.gateway.url.trim_start_matches("https://"))
                .output()
                .unwrap(),
        )
    }
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn every_case_gets_its_verdict_under_both_versions_of_tls() {
    let site = Site::start("");
    let cases: Value = serde_json::from_slice(&std::fs::read(site.bench.path("pki/cases.json")).unwrap()).unwrap();
    assert_eq!(cases["cases"].as_array().unwrap().len(), 61);
    let mut differences = Vec::new();
    for case in cases["cases"].as_array().unwrap() {
        // OpenSSL will not load these, so curl cannot send them. Our own client can.
        if let Some(name @ ("proxy-is-ca" | "proxy-with-san")) = case["name"].as_str() {
            assert!(!site.gridscope(name, &["whoami"]).status.success());
            assert_mentions(site.gateway.log().lines().last().unwrap(), &[&format!("code={}", case["code"])]);
            continue;
        }
        for version in [["--tlsv1.2", "--tls-max", "1.2"], ["--tlsv1.3", "--tls-max", "1.3"]] {
            let answer = site.curl(case["name"].as_str().unwrap(), ME, &version);
            let mut expected = json!([200, case["identity"], case["fqans"], null]);
            match case["verdict"].as_str().unwrap() {
                "accept" => {}
                "reject-attributes"
                    if answer["data"]["me"]["warnings"].to_string().contains(case["code"].as_str().unwrap()) => {}
                _ => expected = json!([401, null, null, case["code"]]),
            }
            if pick(&answer, "status data/me/subject data/me/fqans errors/0/extensions/code") != expected {
                differences.push(format!("{} {}: {answer}, not {expected}", case["name"], version[0]));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_mentions(
        &text(&site.gridscope("proxy-expired", &["status"]).stderr),
        &["proxy expired 4 h", "ago: run voms-proxy-init"],
    );
    assert_eq!(site.curl("proxy", ME, &["-H", "Origin: https://elsewhere.example.org"])["status"], 401);
    assert_eq!(site.curl("proxy", ME, &["-H", &format!("Origin: {}", site.gateway.url)])["status"], 200);
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn a_proxy_finds_its_owners_jobs_and_rules_add_roles() {
    let site = Site::start(&format!(
        "[auth]\nallow_missing_crl = true\nserver_only_subjects = ['/DC=org/DC=example/OU=Hosts/CN=agent.site-c.example.org']\nroles = [
            {{ fqan = '/testvo/Role=production', role = 'site-admin', sites = ['T2'] }},
            {{ subject = '{USERS}/CN=Zoë Müller', role = 'support' }},
            {{ subject = '{USERS}/CN=Alice Adams', fqan = '/testvo/higgs', role = 'admin' }}]"
    ));
    let job = |cluster, owner| Ad::completed(cluster, 60, 0).text("Owner", owner);
    let grid_job = job(2, "cms001")
        .text("x509userproxysubject", &format!("{USERS}/CN=Alice Adams"))
        .text("MATCH_GLIDEIN_CMSSite", "T2");
    let bobs = job(4, "cms002").text("x509userproxysubject", &format!("{USERS}/CN=Bob Brown/Email=bob@example.org"));
    site.bench.import(&history(&[
        job(1, "alice"),
        grid_job,
        job(3, "mallory").crab("1", 0, "FINISHED").text("CRAB_UserHN", "alice"),
        bobs,
    ]));
    site.bench.run(&["import", &site.bench.write("far", history(&[job(5, "alice")])), "--origin", "far"]);
    for (credential, ids) in [
        ("proxy", "1.0 2.0"),
        ("proxy-lookalike", ""),
        ("proxy-email", "4.0"),
        ("voms-production", "2.0 4.0"),
        ("voms-other-holder", "1.0 2.0"),
        ("non-ascii", "1.0 2.0 3.0 4.0 5.0"),
        ("missing-crl", ""),
        ("agent-server-only", ""),
    ] {
        let jobs: Value =
            serde_json::from_str(&stdout(site.gridscope(credential, &["jobs", "--format", "json"]))).unwrap();
        let mut seen: Vec<&str> =
            jobs.as_array().unwrap().iter().map(|job| job["schedulerId"].as_str().unwrap()).collect();
        seen.sort();
        assert_eq!(seen.join(" "), ids, "{credential}");
    }
    let whoami = stdout(site.gridscope("voms-member", &["whoami"]));
    assert_mentions(
        &whoami,
        &["CN=Alice Adams /testvo/Role=NULL", "user alice at local the grid-mapfile", "admin rule 3 of auth.roles"],
    );
    assert!(site.gridscope("voms-member", &["token", "--list"]).status.success());
    site.shell("grid-proxy-init -q -limited -cert creds/voms-member.pem -key creds/voms-member.pem -certdir certificates -out creds/in-a-job.pem");
    assert_mentions(&text(&site.gridscope("in-a-job", &["token", "--list"]).stderr), &["only an admin"]);
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn members_of_a_vo_see_its_jobs_only_if_the_settings_say_so() {
    for (settings, count) in [("", 0), ("auth.visibility = 'vo'", 1)] {
        let site = Site::start(settings);
        let job = |cluster, vo| Ad::completed(cluster, 60, 0).text("Owner", "erin").text("x509UserProxyVOName", vo);
        site.bench.import(&history(&[job(1, "testvo"), job(2, "othervo")]));
        let seen =
            |credential| site.curl(credential, "{ jobs { totalCount } }", &[])["data"]["jobs"]["totalCount"].take();
        assert_eq!([seen("voms-member"), seen("voms-altered"), seen("proxy")], [count, 0, 0]);
    }
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn a_revocation_ends_open_and_resumed_connections_and_a_new_host_certificate_is_taken_up() {
    let site = Site::start("");
    let body = json!({ "query": ME }).to_string();
    let request = format!("POST /graphql HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let connect = |options: &str| {
        let mut client = site.in_pki("openssl");
        client
            .args(["s_client", "-quiet", "-tls1_2", "-connect", site.gateway.url.trim_start_matches("https://")])
            .args(options.split(' '));
        client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let ask = |client: &mut std::process::Child| {
        client.stdin.as_mut().unwrap().write_all(request.as_bytes()).unwrap();
        let mut answer = BufReader::new(client.stdout.as_mut().unwrap());
        let head: Vec<String> =
            answer.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        std::io::read_to_string(answer.take(length)).unwrap()
    };
    let mut open = connect("-cert creds/erin.pem -sess_out session");
    assert_mentions(&ask(&mut open), &["Erin Evans"]);
    site.revoke_erin();
    eventually(|| {
        Some(ask(&mut open)).filter(|answer| answer.contains("has been revoked")).ok_or("still accepted".into())
    });
    // Without a certificate of its own, this one is Erin only by resuming her session.
    let mut resumed = connect("-sess_in session");
    assert_mentions(&ask(&mut resumed), &["has been revoked"]);
    for mut client in [open, resumed] {
        client.kill().unwrap();
        client.wait().unwrap();
    }

    site.shell("cp creds/agent-a.crt creds/gateway.crt; cp creds/agent-a.key creds/gateway.key");
    let served = || site.shell("openssl s_client -connect $ADDRESS </dev/null 2>&1 || true");
    eventually(|| served().contains("agent.site-a.example.org").then_some(()).ok_or("the old certificate".into()));
}

#[test]
#[ignore = "needs the IGTF bundle: run tests/run --all"]
fn the_real_igtf_bundle_loads_with_a_namespace_for_every_ca() {
    let (bench, bundle) = (Bench::new(), std::env::var("GRIDSCOPE_TEST_IGTF").expect("tests/run --all sets it"));
    let authorities = std::fs::read_dir(&bundle)
        .unwrap()
        .filter(|entry| entry.as_ref().unwrap().path().extension().is_some_and(|ending| ending == "pem"))
        .count();
    let mut serve = bench.command(&["serve", "--cert", "creds/gateway.crt", "--key", "creds/gateway.key"]);
    serve.current_dir(&*PKI).env("X509_CERT_DIR", bundle);
    let log = Gateway::spawn(&bench, serve).log();
    assert!(authorities > 50 && !log.contains("WARN"), "{log}");
    assert_mentions(&log, &[&format!("authorities={authorities} with_namespace={authorities}")]);
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn older_spellings_match_and_a_denial_or_a_damaged_crl_refuses() {
    let site = Site::start("auth.allow_missing_crl = true");
    let until = |credential: &str, keys: &str, expected| {
        eventually_equal(|| pick(&site.curl(credential, "{ me { user } }", &[]), keys), expected)
    };
    site.bench.write(
        "pki/grid-mapfile",
        format!("\u{feff}nonsense\r\n\"{USERS}/CN=Robot/monitor\" .pool,robot # was \"old\"\r\n"),
    );
    until("slash", "data/me/user", json!(["robot"]));
    assert_mentions(&site.gateway.log(), &["grid-mapfile: line 1"]);
    site.bench.write("pki/certificates/ecc.namespaces", "TO Issuer SELF DENY Subject \".*Frank.*\"");
    until("ecdsa", "errors/0/extensions/code", json!(["namespace"]));
    site.shell("echo damaged > certificates/$(openssl x509 -in work/grid/ca.crt -noout -subject_hash).r0");
    until("revoked", "errors/0/extensions/code", json!(["crl-missing"]));
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn an_agent_reports_with_its_host_certificate_once_that_is_invited() {
    let site = Site::start("");
    let agent = agent::Site::new(&site.gateway.url, "");
    agent.append("history", &agent::finished(0..3));
    let run = || {
        let variables = [
            ("X509_USER_CERT", "creds/agent-a.crt"),
            ("X509_USER_KEY", "creds/agent-a.key"),
            ("X509_CERT_DIR", "certificates"),
        ];
        agent.command("run", &["--once"]).current_dir(site.bench.path("pki")).envs(variables).output().unwrap()
    };
    let subject = "/DC=org/DC=example/OU=Hosts/CN=agent.site-a.example.org";
    assert_mentions(&text(&run().stderr), &[&format!("gridscope invite ORIGIN --subject \"{subject}\"")]);
    site.bench.run(&["invite", "site-a", "--subject", subject]);
    stdout(run());
    assert_mentions(
        &text(&site.bench.try_run(&["invite", "other", "--subject", subject]).stderr),
        &["reports as site-a"],
    );
    assert_eq!(pick(&site.bench.json(&["agents"]), "origin credential"), json!([["site-a", subject]]));
    assert_eq!(site.bench.attempts().as_array().unwrap().len(), 3);
    assert_eq!(site.curl("agent-a", "{ jobs { totalCount } }", &[])["data"]["jobs"]["totalCount"], 0);
    site.bench.run(&["token", "--revoke", site.bench.json(&["token", "--list"])[0]["id"].as_str().unwrap()]);
    assert_eq!(run().status.code(), Some(1));
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn a_key_under_a_pass_phrase_is_read_in_each_usual_form() {
    let site = Site::start("");
    let (key, export) =
        ("-in creds/erin.key -passout pass:sésame", "pkcs12 -export -in creds/erin.crt -inkey creds/erin.key");
    for (file, arguments) in [
        ("userkey.pem", format!("rsa -traditional -des3 {key}")),
        ("userkey.pem", format!("rsa -traditional -aes256 {key}")),
        ("userkey.pem", format!("pkcs8 -topk8 {key}")),
        ("userkey.pem", format!("pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1 {key}")),
        ("usercred.p12", format!("{export} -passout pass:sésame")),
        ("usercred.p12", format!("{export} -legacy -passout pass:sésame")),
    ] {
        site.shell(&format!("rm -rf .globus; mkdir .globus; cp creds/erin.crt .globus/usercert.pem; openssl {arguments} -out .globus/{file}"));
        let whoami = |phrase: &str| {
            let mut whoami = site.in_pki(binary("gridscope"));
            whoami
                .args(["whoami", "--url", &site.gateway.url])
                .env("HOME", site.bench.path("pki"))
                .env("X509_CERT_DIR", "certificates");
            whoami.env("GRIDSCOPE_PASSPHRASE_FILE", site.bench.write("phrase", phrase)).output().unwrap()
        };
        assert_mentions(&stdout(whoami("sésame\n")), &["Erin Evans"]);
        assert_mentions(&text(&whoami("wrong").stderr), &[file, "the pass phrase is wrong"]);
    }
}

#[test]
#[ignore = "needs the grid tools: run tests/run --all"]
fn a_name_with_accents_or_a_slash_finds_its_jobs_in_either_spelling() {
    let site = Site::start("");
    let names = ["Zoë Müller", r"Zo\xC3\xAB M\xC3\xBCller", r"Robot\/monitor", "Robot/monitor", "Zoe Muller"];
    let job = |(cluster, name)| {
        Ad::completed(cluster, 60, 0).text("Owner", "pool").text("x509userproxysubject", &format!("{USERS}/CN={name}"))
    };
    site.bench.import(&history(&(1..).zip(names).map(job).collect::<Vec<_>>()));
    let seen =
        |credential| pick(&site.curl(credential, "{ jobs { nodes { job } } }", &[])["data"]["jobs"]["nodes"], "job");
    assert_eq!([seen("non-ascii"), seen("slash")], [json!([["1.0"], ["2.0"]]), json!([["3.0"], ["4.0"]])]);
}

#[test]
#[ignore = "needs the grid tools and Chromium: run tests/run --all"]
fn a_browser_signs_in_with_its_certificate_or_a_proxys_link_until_that_is_revoked() {
    let site = Site::start("");
    let subject = format!("{USERS}/CN=Erin Evans");
    site.bench.import(&history(&[Ad::completed(1, 60, 0).text("x509userproxysubject", &subject)]));
    let [link, later] = ["proxy", "erin"].map(|credential| stdout(site.gridscope(credential, &["open", "--print"])));
    in_browser(
        "certificate.mjs",
        json!({ "url": site.gateway.url, "link": link.trim(), "pki": site.bench.path("pki") }),
    );

    let claim = json!({ "code": later.trim().split_once("code=").unwrap().1 });
    let curl = |options: &str, route: &str| {
        site.shell(&format!("curl -sk --noproxy '*' -b jar -c jar {options} https://$ADDRESS/{route}"))
    };
    let session: Value = serde_json::from_str(&curl(&format!("-d '{claim}'"), "session")).unwrap();
    let ask = || {
        curl(
            &format!(
                "-H 'gridscope-session: {}' -d '{}'",
                session["session"].as_str().unwrap(),
                json!({ "query": ME })
            ),
            "graphql",
        )
    };
    assert_mentions(&ask(), &["Erin Evans"]);
    site.revoke_erin();
    eventually(|| ask().contains("has been revoked").then_some(()).ok_or_else(ask));
}

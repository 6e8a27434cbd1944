//! Signing in with a password that a real OpenLDAP server checks.

use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use super::sessions::Browser;
use crate::support::gateway::Gateway;
use crate::support::*;

const ENTRIES: &str = "dn: dc=test\nobjectClass: domain\ndc: test\n
dn: uid=alice,dc=test\nobjectClass: inetOrgPerson\ncn: a\nsn: a\nuid: alice\nemployeeNumber: al\nuserPassword: pässword a\n
dn: uid=bob,dc=test\nobjectClass: inetOrgPerson\ncn: b\nsn: b\nuid: bob\nuserPassword: b\n
dn: uid=carol,dc=test\nobjectClass: inetOrgPerson\ncn: c\nsn: c\nuid: carol\nuserPassword: c\n
dn: cn=helpdesk,dc=test\nobjectClass: groupOfNames\ncn: helpdesk\nmember: uid=bob,dc=test\n
dn: cn=office,dc=test\nobjectClass: posixGroup\ncn: office\ngidNumber: 7\nmemberUid: carol\n";

struct Directory {
    files: Bench,
    /// The URLs for TLS and for StartTLS.
    urls: [String; 2],
    _process: Daemon,
}

impl Directory {
    fn start() -> Directory {
        let root = std::env::var("GRIDSCOPE_TEST_SLAPD").expect("tests/run --all sets it");
        let (files, identity) = (Bench::embedded(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let schemas = ["core", "cosine", "nis", "inetorgperson"]
            .map(|name| format!("include {root}/etc/ldap/schema/{name}.schema\n"));
        files.write("db/empty", "");
        let settings = format!(
            "{}TLSCertificateFile {}\nTLSCertificateKeyFile {}\nsecurity tls=1\nmodulepath {root}/usr/lib/ldap\nmoduleload back_mdb\n\
             database mdb\nsuffix dc=test\ndirectory {}\nrootdn cn=reader,dc=test\nrootpw reads\n\
             access to * by anonymous auth\n",
            schemas.concat(),
            files.write("ca.pem", identity.cert.pem()),
            files.write("key.pem", identity.signing_key.serialize_pem()),
            files.path("db"),
        );
        let settings = files.write("slapd.conf", settings);
        let slapd = || {
            let mut slapd = command(format!("{root}/usr/sbin/slapd"));
            slapd.env("LD_LIBRARY_PATH", format!("{root}/usr/lib/{}-linux-gnu", std::env::consts::ARCH));
            slapd
        };
        stdout(slapd().args(["-T", "add", "-f", &settings, "-l", &files.write("entries", ENTRIES)]).output().unwrap());
        let ports = [free_port(), free_port()];
        let urls = [format!("ldaps://127.0.0.1:{}", ports[0]), format!("ldap://127.0.0.1:{}", ports[1])];
        let process = slapd().args(["-d", "0", "-f", &settings, "-h", &urls.join(" ")]).stderr(Stdio::null()).spawn();
        let directory = Directory { files, urls, _process: Daemon(process.unwrap()) };
        eventually(|| TcpStream::connect(("127.0.0.1", ports[1])).map_err(|error| error.to_string()));
        directory
    }

    fn gateway(&self, bench: &Bench, url: &str, ca_file: &str) -> Gateway {
        bench.write("data/reader", "reads\n");
        let settings = format!(
            "[auth]
            roles = [{{ ldap_group = 'helpdesk', role = 'support' }}, {{ ldap_group = 'Office', role = 'manager' }}]
            [auth.ldap]
            url = '{url}'
            ca_file = '{ca_file}'
            bind_dn = 'cn=reader,dc=test'
            bind_password_file = 'reader'
            user_base = 'dc=test'
            group_base = 'dc=test'
            accounts = {{ local = 'uid', far = 'employeeNumber' }}"
        );
        bench.write("data/gridscope.toml", settings);
        Gateway::start(bench, &["serve"])
    }
}

fn sign_in(gateway: &Gateway, user: &str, password: &str) -> Result<Value, String> {
    let browser = Browser::sign_in(gateway, json!({ "user": user, "password": password }))?;
    let seen =
        browser.query(gateway, "{ me { roles } jobs(sort: {by: job}) { nodes { schedulerId } } }").json()["data"]
            .take();
    Ok(json!([seen["me"]["roles"], pick(&seen["jobs"]["nodes"], "schedulerId")]))
}

#[test]
#[ignore = "needs slapd: run tests/run --all"]
fn a_directory_gives_accounts_and_roles_and_failed_tries_are_limited() {
    let directory = Directory::start();
    let owned = |cluster, owner: &str| Ad::completed(cluster, 60, 0).text("Owner", owner);
    let bench = Bench::with(&[owned(1, "alice"), owned(2, "al")]);
    bench.run(&["import", &bench.write("far", ad::history(&[owned(3, "al")])), "--origin", "far"]);
    for url in &directory.urls {
        let gateway = directory.gateway(&bench, url, &directory.files.path("ca.pem"));
        assert_eq!(
            sign_in(&gateway, "Alice", "pässword a"),
            Ok(json!([["user"], [["1.0"], ["3.0"]]])),
            "{}",
            gateway.log()
        );
        assert_eq!(sign_in(&gateway, "bob", "b"), Ok(json!([["user", "support"], [["1.0"], ["2.0"], ["3.0"]]])));
        assert_eq!(sign_in(&gateway, "carol", "c"), Ok(json!([["user", "manager"], []])));
        for (user, password) in [("bob", ""), ("b*", "b"), ("bob)(cn=b", "b"), ("nobody", "b")] {
            assert_eq!(sign_in(&gateway, user, password), Err("401 password".into()), "{user}");
        }
        for spelling in ["bob", "Bob", "BOB", " bob", "boB"] {
            assert_eq!(sign_in(&gateway, spelling, "wrong"), Err("401 password".into()));
        }
        assert!(sign_in(&gateway, "bob", "b").unwrap_err().starts_with("429"));
        assert!(sign_in(&gateway, "carol", "c").is_ok());
        assert!(!gateway.log().contains("pässword") && !bench.stores("pässword"));
        gateway.terminate();
    }

    let other_ca = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem();
    for url in &directory.urls {
        let gateway = directory.gateway(&bench, url, &bench.write("other.pem", &other_ca));
        assert!(sign_in(&gateway, "carol", "c").unwrap_err().starts_with("503"), "the server is not trusted");
        gateway.terminate();
    }
}

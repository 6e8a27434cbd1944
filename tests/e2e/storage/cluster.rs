//! What only a store in a cluster has: sharing, a network in between, and the way there and back.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::agent::{Site, finished};
use crate::support::cluster::Indexes;
use crate::support::gateway::Gateway;
use crate::support::http::{Request, Response};
use crate::support::{http, *};

fn count(gateway: &Gateway) -> Value {
    gateway.ask_as(&gateway.admin_token, "{ jobs { totalCount } }")["data"]["jobs"]["totalCount"].take()
}

fn pass_on(mut request: Request, url: &str) -> Option<Response> {
    request.headers.retain(|(name, _)| name == "content-type");
    Some(request.try_send(url)?).map(|answer| Response::new(answer.status, "", answer.body))
}

fn refusal(bench: &Bench, address: &str) -> String {
    let output = bench.try_run(&["serve", "--listen", "127.0.0.1:0", "--store", address]);
    assert_eq!(output.status.code(), Some(1));
    text(&output.stderr)
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --all"]
fn gateways_share_jobs_tokens_and_logins() {
    let (indexes, benches) = (Indexes::new(), [Bench::embedded(), Bench::embedded()]);
    let [first, second] = benches.each_ref().map(|it| Gateway::start(it, &["serve", "--store", &indexes.address()]));
    benches[0].import(&finished(0..5));
    eventually_equal(|| count(&second), json!(5));

    let token = benches[0].run(&["token", "--role", "user", "--user", "alice"]);
    let link = first.ask_as(token.trim(), "mutation { createLoginLink }")["data"]["createLoginLink"].to_string();
    let claim = json!({ "code": link.trim_matches('"').split(['=', '&']).nth(1).unwrap() }).to_string();
    let [session, again] = [&second, &first].map(|it| Request::new("POST /session", None, claim.clone()).send(&it.url));
    assert_eq!((session.status, again.status), (200, 401));
    let cookie = session.head.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap();
    let query = r#"{"query": "{ jobs { totalCount } }"}"#;
    let in_browser = Request::new("POST /graphql", None, query)
        .with("cookie", cookie)
        .with("gridscope-session", session.json()["session"].as_str().unwrap());
    let with_token = Request::new("POST /graphql", Some(token.trim()), query);
    let statuses = || json!([&first, &second].map(|it| [&in_browser, &with_token].map(|ask| ask.send(&it.url).status)));
    assert_eq!(statuses(), json!([[200, 200], [200, 200]]));
    benches[1].run(&["token", "--revoke", benches[1].json(&["token", "--list"])[0]["id"].as_str().unwrap()]);
    assert_eq!(statuses(), json!([[401, 401], [401, 401]]));
}

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    /// It takes only small requests, and turns away every third item in them.
    Busy,
    RefusingAll,
    Away,
}

fn answer_busily(mut request: Request, url: &str, items_seen: &AtomicUsize) -> Option<Response> {
    if request.body.len() > 200_000 {
        return Some(Response::new(413, "", ""));
    }
    let (body, mut is_taken) = (text(&std::mem::take(&mut request.body)), Vec::new());
    let mut lines = body.split_inclusive('\n');
    while let Some(head) = lines.next() {
        let item = head.to_owned() + if head.starts_with("{\"delete") { "" } else { lines.next()? };
        is_taken.push(!items_seen.fetch_add(1, Relaxed).is_multiple_of(3));
        request.body.extend(is_taken.last()?.then_some(item).unwrap_or_default().bytes());
    }
    let mut answers =
        if request.body.is_empty() { Vec::new() } else { pass_on(request, url)?.json()["items"].as_array()?.clone() }
            .into_iter();
    let rejected = json!({ "index": { "status": 429, "error": { "type": "rejected_execution_exception" } } });
    let items: Value =
        is_taken.into_iter().map(|is| if is { answers.next() } else { Some(rejected.clone()) }).collect();
    Some(Response::new(200, "", json!({ "items": items })))
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --all"]
fn a_busy_or_absent_cluster_makes_agents_wait_and_loses_nothing() {
    let (indexes, bench, mood) = (Indexes::new(), Bench::embedded(), Arc::new(Mutex::new(Mood::Busy)));
    let (url, now, items_seen) = (indexes.url.clone(), mood.clone(), AtomicUsize::new(0));
    let front = http::serve(move |request, _| {
        let mood = *now.lock().unwrap();
        match (mood, request.line.contains("_bulk")) {
            (Mood::Away, _) => None,
            (_, false) => pass_on(request, &url),
            (Mood::Busy, true) => answer_busily(request, &url, &items_seen),
            (Mood::RefusingAll, true) => {
                Some(Response::new(429, "", json!({ "error": { "type": "circuit_breaking_exception" } })))
            }
        }
    });
    // The first node is one that never answers.
    let nodes = format!("{},{front}", http::serve(|_, _| None));
    let gateway = Gateway::start(&bench, &["serve", "--store", &indexes.through(&nodes)]);
    let site = Site::of(&bench, "a", &gateway.url);
    site.append("history", &finished(0..1000));
    stdout(site.once(&[]));
    eventually_equal(|| count(&gateway), json!(1000));

    for (trouble, jobs) in [(Mood::RefusingAll, 1000..1100), (Mood::Away, 1100..1200)] {
        *mood.lock().unwrap() = trouble;
        site.append("history", &finished(jobs));
        let attempt = site.once(&[]);
        assert!(!attempt.status.success() && !site.segments().is_empty(), "{}", text(&attempt.stderr));
        eventually_equal(|| gateway.http("GET /healthz", None, "").0.into(), json!(503));
    }
    // An answer from the cache would pass for today's.
    eventually_equal(|| count(&gateway), Value::Null);
    *mood.lock().unwrap() = Mood::Busy;
    eventually(|| Some(site.once(&[])).filter(|it| it.status.success()).ok_or_else(|| gateway.log()));
    eventually_equal(|| count(&gateway), json!(1200));
    assert_eq!((site.segments().len(), gateway.http("GET /healthz", None, "").0), (0, 200));
}

/// Takes TLS in front of a plain server. Killed when dropped.
struct Terminator(Child);

impl Drop for Terminator {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --all"]
fn a_cluster_is_reached_through_tls_with_a_password_or_an_api_key() {
    let (indexes, bench) = (Indexes::new(), Bench::embedded());
    let (url, secret) = (indexes.url.clone(), STANDARD.encode("grid:pass wörd"));
    let accepted = [format!("Basic {secret}"), format!("ApiKey {}", STANDARD.encode("id:key"))];
    let guard = http::serve(move |request, _| {
        let is_known = request.headers.iter().any(|(name, value)| name == "authorization" && accepted.contains(value));
        if is_known { pass_on(request, &url) } else { Some(Response::new(401, "", "Unauthorized")) }
    });
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let script = "const [key, cert, port] = process.argv.slice(1), ignore = () => {};
        const server = tls.createServer({ key: key.trim(), cert: cert.trim() }, (client) =>
            client.on('error', ignore).pipe(net.connect(port, '127.0.0.1').on('error', ignore)).pipe(client));
        server.listen(0, '127.0.0.1', () => console.log(server.address().port + ''));";
    let pems = [made.signing_key.serialize_pem(), made.cert.pem()].map(|pem| format!(" {pem}"));
    let mut node = command("node");
    node.args(["-e", script]).args(pems).arg(guard.rsplit(':').next().unwrap()).stdout(Stdio::piped());
    let mut terminator = Terminator(node.spawn().unwrap());
    let port = BufReader::new(terminator.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = indexes.through(&format!("https://localhost:{port}"));

    let configure = |settings: &str| bench.write("data/gridscope.toml", format!("[store]\n{settings}"));
    assert_mentions(&refusal(&bench, &address), &["set store.ca_file"]);
    let trust = format!("ca_file = '{}'\n", bench.write("ca.pem", made.cert.pem()));
    configure(&trust);
    assert_mentions(&refusal(&bench, &address), &["401", "check store.user"]);
    let wrong_name = indexes.through(&format!("https://127.0.0.1:{port}"));
    assert_mentions(&refusal(&bench, &wrong_name), &["certificate"]);
    assert!(!refusal(&bench, &address.replace("//", "//grid:hunter2@")).contains("hunter2"));

    let password = format!("user = 'grid'\npassword_file = '{}'", bench.write("password", "\u{feff}pass wörd\r\n"));
    bench.write("data/key", "id:key\n");
    let key = "api_key_file = 'key'".to_owned();
    for (settings, jobs) in [(password, 1), (key, 2)] {
        configure(&format!("{trust}{settings}"));
        drop(Gateway::start(&bench, &["serve", "--store", &address]));
        // A command needs only the folder.
        bench.import(&finished(0..jobs));
        assert_eq!(indexes.ask("GET /PREFIX-jobs/_count", "")["count"], jobs);
    }
    configure(&format!("{trust}user = 'grid'\npassword_file = '{}'", bench.write("password", "changed")));
    assert_mentions(&text(&bench.try_run(&["jobs"]).stderr), &["401"]);
    std::fs::remove_file(bench.path("data/key")).unwrap();
    assert!(!bench.stores("pass wörd") && !bench.stores("id:key"));
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --all"]
fn a_store_moves_to_a_cluster_and_back_and_its_agents_and_tokens_do_not_notice() {
    let (indexes, bench, home) = (Indexes::new(), Bench::embedded(), Bench::embedded());
    bench.run(&["import", &capture("23.9.6", "spool"), &capture("23.9.6", "condor_status.long")]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut site = Site::of(&bench, "a", &gateway.url);
    site.append("history", &finished(0..20));
    stdout(site.once(&[]));
    let answers =
        |bench: &Bench| [bench.attempts(), bench.json(&["import", "--list"]), bench.json(&["token", "--list"])];
    let (before, address) = (answers(&bench), indexes.address());
    assert_mentions(&text(&bench.try_run(&["migrate", "--to", &address]).stderr), &["in use by a gateway"]);
    drop(gateway);
    assert_mentions(&text(&home.try_run(&["migrate", "--from", &address]).stderr), &["has no store"]);

    drop(Gateway::start(&bench, &["serve", "--store", &address]));
    let attempts = format!("attempts: {}", before[0].as_array().unwrap().len());
    assert_mentions(&bench.run(&["migrate", "--to", &address]), &[&attempts, "tokens: 1"]);
    assert_mentions(&home.run(&["migrate", "--from", &address]), &[&attempts]);
    assert!(answers(&bench) == before && answers(&home) == before);
    assert_mentions(&text(&home.try_run(&["migrate", "--to", &address]).stderr), &["not empty"]);

    let gateway = Gateway::start(&bench, &["serve"]);
    site.url.clone_from(&gateway.url);
    site.append("history", &finished(20..21));
    let sent = site.once(&[]);
    assert!(sent.status.success() && !text(&sent.stderr).contains("restored"));
    let of_the_site = || indexes.ask("GET /PREFIX-jobs/_count?q=origin:a", "")["count"].take();
    eventually_equal(of_the_site, json!(21));
    drop(gateway);

    // Neither the old store, with its tokens, nor an empty one comes into use by accident.
    indexes.ask("DELETE /PREFIX-v*", "");
    assert_mentions(&text(&bench.try_run(&["jobs"]).stderr), &["has no store"]);
    drop(Gateway::start(&bench, &["serve", "--store", "embedded"]));
    assert_eq!(bench.json(&["token", "--list"]), json!([]));
}

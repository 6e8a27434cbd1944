//! Whose tags, notes and links are whose, as gateways restart and tokens are renewed.

use gridscope_schema::series::{key, to_bytes};
use serde_json::{Value, json};

use crate::support::agent::finished;
use crate::support::gateway::Gateway;
use crate::support::*;

fn one_job() -> (Bench, Gateway, String) {
    let bench = Bench::new();
    bench.import(&finished(1..2));
    let gateway = Gateway::start(&bench, &["serve"]);
    let job = gateway.ask("{ job(id: \"1.0\") { id } }")["job"]["id"].as_str().unwrap().to_owned();
    (bench, gateway, job)
}

/// Adds a private tag and a private note, and returns the code of a share link.
fn annotate(gateway: &Gateway, token: &str, job: &str, text: &str) -> String {
    let remark = |kind| format!("{kind}: addRemark(job: {job:?}, remark: {{ kind: {kind}, text: {text:?} }}) {{ id }}");
    let mutation = format!("mutation {{ {} {} shareJob(job: {job:?}) {{ path }} }}", remark("tag"), remark("note"));
    let answer = gateway.ask_as(token, &mutation);
    answer["data"]["shareJob"]["path"].as_str().unwrap().replace("/shared#", "")
}

/// The texts of the remarks that the token sees, and how many jobs it finds by this tag.
fn seen(gateway: &Gateway, token: &str, tag: &str) -> Value {
    let query =
        format!("{{ job(id: \"1.0\") {{ remarks {{ text }} }} jobs(filter: {{ tag: {tag:?} }}) {{ totalCount }} }}");
    let data = gateway.ask_as(token, &query)["data"].take();
    json!([pick(&data["job"]["remarks"], "text"), data["jobs"]["totalCount"]])
}

fn opens(gateway: &Gateway, code: &str) -> bool {
    gateway.http("POST /shared", None, &json!({ "code": code }).to_string()).0 == 200
}

fn id_of(gateway: &Gateway, token: &str) -> String {
    gateway.ask_as(token, "{ me { subject } }")["data"]["me"]["subject"].as_str().unwrap().replace("token:", "")
}

#[test]
fn what_the_start_up_token_made_survives_a_restart_and_stays_private() {
    let (bench, gateway, job) = one_job();
    let code = annotate(&gateway, &gateway.admin_token, &job, "keep");
    drop(gateway);
    let gateway = Gateway::start(&bench, &["serve"]);
    assert_eq!(seen(&gateway, &gateway.admin_token, "keep"), json!([[["keep"], ["keep"]], 1]));
    assert_eq!(seen(&gateway, &bench.token("support"), "keep"), json!([[], 0]));
    assert!(opens(&gateway, &code));
}

#[test]
fn an_older_remark_by_a_start_up_token_is_the_folder_owners_and_no_other_tokens_is() {
    let (bench, gateway, job) = one_job();
    let [kept, revoked] = ["support", "support"].map(|role| id_of(&gateway, &bench.token(role)));
    bench.run(&["token", "--revoke", &revoked]);
    // In the order of the fields of the first stored format.
    let remark = |id: &str| (id.to_owned(), job.clone(), format!("token:{id}"), 1, false, id.to_owned(), false);
    let value = to_bytes(&[remark("0123456789ab"), remark(&kept), remark(&revoked)].to_vec());
    let base64 = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, value);
    let lines = [
        json!({ "gridscope": { "format": 1 } }),
        json!({ "series": { "key": key(&["remarks", &job]), "base64": base64 } }),
        json!({ "end": { "lines": 3 } }),
    ];
    bench.run(&["restore", &bench.write("old.jsonl", lines.map(|line| format!("{line}\n")).concat())]);
    assert_eq!(seen(&gateway, &gateway.admin_token, "none")[0], json!([["0123456789ab"]]));
}

#[test]
fn a_renewed_token_keeps_its_holders_remarks_and_links() {
    let (bench, gateway, job) = one_job();
    for role in ["support", "user --user alice"] {
        let mut token = bench.token(role);
        let code = annotate(&gateway, &token, &job, "mine");
        for _ in 0..2 {
            let old = id_of(&gateway, &token);
            token = match role {
                "support" => bench.run(&["token", "--renew", &old, "--expires", "30d"]).trim().into(),
                _ => bench.token(role),
            };
            bench.run(&["token", "--revoke", &old]);
            assert_eq!(seen(&gateway, &token, "mine"), json!([[["mine"], ["mine"]], 1]), "{role}");
            assert!(opens(&gateway, &code), "{role}");
        }
        // With the holder's last token, the links end for good.
        bench.run(&["token", "--revoke", &id_of(&gateway, &token)]);
        let later = bench.token(role);
        assert!(!opens(&gateway, &code), "{role}");
        assert_eq!(seen(&gateway, &later, "mine")[1], u8::from(role != "support"));
    }
}

#[test]
fn a_link_and_a_subscription_pause_when_their_token_expires_and_go_on_with_the_next() {
    let (bench, gateway, job) = one_job();
    drop(gateway);
    // An admin's subscriptions need no code, so no mail comes here.
    let mail = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("host = '127.0.0.1'\nport = {}\nsecurity = 'none'", mail.local_addr().unwrap().port());
    bench.write("data/gridscope.toml", format!("[notify.mail]\n{server}\nfrom = 'monitor@example.org'"));
    let gateway = Gateway::start(&bench, &["serve"]);
    let expires = jiff::Timestamp::now().as_second() + 6;
    let made = gateway
        .ask(&format!("mutation {{ createToken(role: admin, user: \"alice\", expires: {expires}) {{ token }} }}"));
    let token = made["createToken"]["token"].as_str().unwrap();
    let code = annotate(&gateway, token, &job, "mine");
    gateway.ask_as(
        token,
        "mutation { subscribe(subscription: { address: \"a@example.org\", events: [finished] }) { id } }",
    );
    let state = || {
        let subscriptions = gateway.ask("{ notifications { subscriptions { problem } } }");
        json!([
            opens(&gateway, &code),
            subscriptions["notifications"]["subscriptions"][0] == json!({ "problem": null })
        ])
    };
    eventually_equal(state, json!([false, false]));
    bench.token("user --user alice");
    assert_eq!(state(), json!([true, true]));
}

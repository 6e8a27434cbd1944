//! WLCG tokens and SciTokens from a stand-in issuer, and the gateway's own.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::issuer::{AUDIENCE, Issuer, Key};
use crate::support::{http, *};

fn verdict(gateway: &Gateway, token: &str) -> String {
    Request::new("POST /graphql", Some(token), r#"{"query": "{ me { subject } }"}"#).send(&gateway.url).verdict()
}

#[test]
fn each_token_gets_its_verdict() {
    let (elliptic, rsa) = (Key::elliptic("e"), Key::rsa("r"));
    let (issuer, unlisted) = (Issuer::start(&[&elliptic, &rsa]), http::serve(|_, _| std::process::abort()));
    let bench = Bench::new();
    let gateway = issuer.gateway(&bench, "");
    let now = jsonwebtoken::get_current_timestamp();
    for (changes, expected) in [
        (json!({}), "200"),
        (json!({ "wlcg.ver": "1.3", "aud": ["x", AUDIENCE], "nbf": now + 20 }), "200"),
        (json!({ "aud": "https://wlcg.cern.ch/jwt/v1/any" }), "200"),
        (json!({ "wlcg.ver": null, "ver": "scitoken:2.0", "aud": "ANY", "scope": "read:/" }), "200"),
        (json!({ "exp": now - 7200 }), "401 token-expired"),
        (json!({ "nbf": now + 7200 }), "401 token-not-yet-valid"),
        (json!({ "aud": format!("{AUDIENCE}.evil.example") }), "401 token-audience"),
        (json!({ "aud": null }), "401 token-audience"),
        (json!({ "wlcg.ver": "2.0" }), "401 token-profile"),
        (json!({ "wlcg.ver": null }), "401 token-profile"),
        (json!({ "exp": null }), "401 token-invalid"),
        (json!({ "sub": "" }), "401 token-invalid"),
        (json!({ "iss": unlisted }), "401 token-issuer"),
        (json!({ "iss": format!("{}/", issuer.url) }), "401 token-issuer"),
    ] {
        for key in [&elliptic, &rsa] {
            assert_eq!(verdict(&gateway, &key.sign(&issuer.claims(changes.clone()))), expected, "{changes}");
        }
    }
    let claims = issuer.claims(json!({}));
    let encode = |part: Value| URL_SAFE_NO_PAD.encode(part.to_string());
    let good = rsa.sign(&claims);
    let altered = good.replace(good.split('.').nth(1).unwrap(), &encode(issuer.claims(json!({ "sub": "another" }))));
    let public_as_secret =
        Key("r", Algorithm::HS256, EncodingKey::from_secret(rsa.public().to_string().as_bytes()).unwrap());
    for (token, expected) in [
        (altered, "401 token-signature"),
        (Key::elliptic("e").sign(&claims), "401 token-signature"),
        (Key::elliptic("r").sign(&claims), "401 token-signature"),
        (Key::elliptic("unknown").sign(&claims), "401 token-key"),
        (public_as_secret.sign(&claims), "401 token-algorithm"),
        (format!("{}.{}.", encode(json!({ "alg": "none" })), encode(claims)), "401 token-invalid"),
        ("a.b.c".into(), "401 token-invalid"),
    ] {
        assert_eq!(verdict(&gateway, &token), expected, "{token}");
        assert!(!gateway.log().contains(&token));
    }
    let expired = gateway.ask_as(&rsa.sign(&issuer.claims(json!({ "exp": now - 7200 }))), "{ me { subject } }");
    assert_mentions(&expired.to_string(), &["the token expired 2 h", "htgettoken"]);
}

#[test]
fn keys_rotate_without_a_restart_and_outlast_an_outage_and_a_restart_in_it() {
    let (old, new, next) = (Key::elliptic("old"), Key::elliptic("new"), Key::elliptic("next"));
    let (issuer, bench) = (Issuer::start(&[&old]), Bench::new());
    let of = |gateway: &Gateway, key: &Key| verdict(gateway, &key.sign(&issuer.claims(json!({}))));
    let gateway = issuer.gateway(&bench, "");
    assert_eq!(of(&gateway, &old), "200");
    issuer.publish(&[&new]);
    eventually_equal(|| of(&gateway, &new).into(), json!("200"));
    assert_eq!(of(&gateway, &old), "401 token-key");

    *issuer.keys.lock().unwrap() = None;
    drop(gateway);
    let gateway = issuer.gateway(&bench, "");
    assert_eq!([of(&gateway, &new), of(&gateway, &next)], ["200", "503 issuer-unavailable"]);
    issuer.publish(&[&new, &next]);
    eventually_equal(|| of(&gateway, &next).into(), json!("200"));
}

#[test]
fn a_token_finds_its_holders_jobs_and_groups_give_roles() {
    let key = Key::elliptic("k");
    let (issuer, bench) = (Issuer::start(&[&key]), Bench::new());
    let url = &issuer.url;
    let own = Ad::completed(1, 60, 0).text("AuthTokenIssuer", url).text("AuthTokenSubject", "1f3a");
    let by_certificate = Ad::completed(2, 60, 0).text("x509userproxysubject", "/CN=Admin");
    bench.import(&history(&[own, by_certificate, Ad::completed(3, 60, 0).text("Owner", "bob")]));
    let gateway = issuer.gateway(
        &bench,
        &format!(
            "roles = [{{ group = '/cms/ops', role = 'admin' }}, {{ subject = '/CN=Admin', role = 'admin' }},
            {{ issuer = '{url}', subject = 'b0b', role = 'user', user = 'bob' }},
            {{ issuer = '{url}', subject = 'robot', role = 'agent', origin = 'far' }}]"
        ),
    );
    let token = |changes| key.sign(&issuer.claims(changes));
    let any = "https://wlcg.cern.ch/jwt/v1/any";
    for (changes, jobs, is_admin) in [
        (json!({}), json!([["1.0"]]), false),
        (json!({ "sub": "b0b" }), json!([["3.0"]]), false),
        (json!({ "sub": "/CN=Admin" }), json!([]), false),
        (json!({ "sub": "x", "wlcg.groups": ["/atlas/ops", "/cms/ops/juniors"] }), json!([]), false),
        (json!({ "wlcg.groups": ["/cms", "/cms/ops"] }), json!([["1.0"], ["2.0"], ["3.0"]]), true),
        (json!({ "wlcg.groups": ["/cms/ops"], "aud": any }), json!([["1.0"], ["2.0"], ["3.0"]]), false),
    ] {
        let token = token(changes.clone());
        let seen = pick(&gateway.ask_as(&token, "{ jobs { nodes { job } } }")["data"]["jobs"]["nodes"], "job");
        assert_eq!(
            (seen, gateway.ask_as(&token, "{ tokens { id } }")["errors"].is_null()),
            (jobs, is_admin),
            "{changes}"
        );
    }

    let uid = rustix::process::geteuid().as_raw();
    bench.write(&format!("run/bt_u{uid}"), format!(" {}\r\n", token(json!({ "wlcg.groups": ["/cms/ops", "/atlas"] }))));
    let whoami = command(binary("gridscope"))
        .args(["whoami", "--url", &gateway.url])
        .env("XDG_RUNTIME_DIR", bench.path("run"))
        .output()
        .unwrap();
    assert_mentions(&text(&whoami.stderr), &["the group /atlas is not of this issuer's vo"]);
    assert_mentions(&stdout(whoami), &[&format!("{url},1f3a /cms/ops"), "admin rule 1 of auth.roles, for /cms/ops"]);

    let mut site = Site::new(&gateway.url, &token(json!({ "sub": "robot", "aud": any })));
    site.append("history", &agent::on_schedd("far", &finished(0..2)));
    assert_mentions(&text(&site.once(&[]).stderr), &["cannot report"]);
    // An agent takes up a renewed token by itself.
    let file = site.files.write("token", token(json!({ "sub": "robot", "exp": 1 })));
    site.start(&["--token-file", &file]);
    site.logged("the token expired");
    site.files.write("token", token(json!({ "sub": "robot" })));
    eventually_equal(
        || gateway.ask("{ jobs(filter: {origin: \"far\"}) { totalCount } }")["jobs"]["totalCount"].take(),
        json!(2),
    );
}

#[test]
fn a_rule_that_no_token_could_meet_stops_the_start() {
    for (settings, complaint) in [
        ("roles = [{ group = '/cms/ops', role = 'admin' }]", "rule 1 of auth.roles"),
        ("roles = [{ subject = '1f3a', role = 'admin' }]", "a token's needs its issuer"),
        ("issuers = [{ url = 'http://192.0.2.1' }]", "use https"),
    ] {
        let bench = Bench::new();
        bench.write("data/gridscope.toml", format!("[auth]\n{settings}"));
        assert_mentions(&text(&bench.try_run(&["serve", "--listen", "127.0.0.1:0"]).stderr), &[complaint]);
    }
}

#[test]
fn the_gateways_own_token_ends_when_it_expires() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let [short, long] = ["2s", "90d"].map(|time| bench.run(&["token", "--role", "support", "--expires", time]));
    eventually_equal(|| verdict(&gateway, short.trim()).into(), json!("401 token-expired"));
    assert_eq!(verdict(&gateway, long.trim()), "200");
    assert!(bench.json(&["token", "--list"]).as_array().unwrap().iter().all(|token| token["expires"].is_string()));
    assert_mentions(
        &text(&bench.try_run(&["token", "--role", "admin", "--expires", "2020-01-01"]).stderr),
        &["is in the past"],
    );
}

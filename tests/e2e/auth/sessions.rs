//! Browsers' sessions: one-time links, OpenID Connect, and their end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use gridscope_transport::client::Url;
use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::http::{Request, Response};
use crate::support::issuer::{Issuer, Key};
use crate::support::*;

struct Browser {
    cookie: String,
    header: String,
}

impl Browser {
    fn sign_in(gateway: &Gateway, claim: Value) -> Result<Browser, String> {
        let answer = Request::new("POST /session", None, claim.to_string()).send(&gateway.url);
        let cookie =
            answer.head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).ok_or_else(|| answer.verdict())?;
        assert_mentions(cookie, &["HttpOnly", "SameSite=Strict"]);
        Ok(Browser {
            cookie: cookie.split(';').next().unwrap().into(),
            header: answer.json()["session"].as_str().unwrap().into(),
        })
    }

    fn follow(gateway: &Gateway, link: &str) -> Result<Browser, String> {
        Browser::sign_in(gateway, json!({ "code": link.trim().split(['=', '&']).nth(1).unwrap() }))
    }

    fn send(&self, gateway: &Gateway, line: &str, query: &str) -> Response {
        let request = Request::new(line, None, json!({ "query": query }).to_string());
        request.with("cookie", &self.cookie).with("gridscope-session", &self.header).send(&gateway.url)
    }

    fn verdict(&self, gateway: &Gateway) -> String {
        self.send(gateway, "POST /graphql", "{ me { subject } }").verdict()
    }
}

fn link_for(gateway: &Gateway, token: &str, arguments: &[&str]) -> String {
    stdout(
        command(binary("gridscope"))
            .args(["open", "--print", "--url", &gateway.url])
            .args(arguments)
            .env("BEARER_TOKEN", token)
            .output()
            .unwrap(),
    )
}

#[test]
fn a_link_counts_once_and_its_session_has_only_what_its_credential_still_has() {
    let bench = Bench::with(&[Ad::idle(1).text("JobBatchName", "fit"), Ad::idle(2).text("Owner", "bob")]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let token = bench.run(&["token", "--role", "user", "--user", "alice"]);
    let link = link_for(&gateway, &token, &["fi"]);
    assert_mentions(&link, &[&format!("{}/login#code=", gateway.url), "&next=/tasks/"]);
    let browser = Browser::follow(&gateway, &link).unwrap();
    assert_eq!(Browser::follow(&gateway, &link).err().unwrap(), "401 link-spent");
    assert_eq!(
        browser.send(&gateway, "POST /graphql", "{ jobs { totalCount } }").json()["data"]["jobs"]["totalCount"],
        1
    );
    assert_mentions(
        &browser.send(&gateway, "POST /graphql", "mutation { createLoginLink }").body,
        &["cannot begin another"],
    );
    assert_eq!(browser.send(&gateway, "POST /session", "").verdict(), "403 session");
    assert!(
        [&browser.header, browser.cookie.split('=').nth(1).unwrap()]
            .iter()
            .all(|secret| !bench.stores(secret) && !gateway.log().contains(secret))
    );

    // Another site's page can have the cookie sent, and another port's server can read it, but neither has the header.
    let forged =
        Request::new("POST /graphql", None, r#"{"query": "{ me { subject } }"}"#).with("cookie", &browser.cookie);
    assert_eq!(forged.send(&gateway.url).verdict(), "401 no-credential");
    assert_eq!(Browser { cookie: "a=b".into(), header: browser.header.clone() }.verdict(&gateway), "401 session-ended");
    let from_elsewhere =
        Request::new("POST /session", Some(token.trim()), "{}").with("origin", "https://elsewhere.example.org");
    assert_eq!(from_elsewhere.send(&gateway.url).verdict(), "401 cross-site");

    let leaving = Browser::follow(&gateway, &link_for(&gateway, &token, &[])).unwrap();
    leaving.send(&gateway, "DELETE /session", "");
    assert_eq!([leaving.verdict(&gateway), browser.verdict(&gateway)], ["401 session-ended", "200"]);
    bench.run(&["token", "--revoke", bench.json(&["token", "--list"])[0]["id"].as_str().unwrap()]);
    assert_eq!(browser.verdict(&gateway), "401 unknown-token");
    assert_eq!(Browser::follow(&gateway, &bench.run(&["open", "--print"])).unwrap().verdict(&gateway), "200");
}

#[test]
fn a_session_ends_with_its_time_and_with_an_issuers_token() {
    let key = Key::elliptic("k");
    let (issuer, bench) = (Issuer::start(&[&key]), Bench::new());
    let gateway = issuer.gateway(&bench, "session_hours = 0.002");
    let brief = issuer.claims(json!({ "exp": jsonwebtoken::get_current_timestamp() + 4 }));
    let [by_token, by_time] = [brief, issuer.claims(json!({}))]
        .map(|claims| Browser::follow(&gateway, &link_for(&gateway, &key.sign(&claims), &[])).unwrap());
    for (browser, why) in
        [(by_token, "the token that began this session has expired"), (by_time, "the session has ended")]
    {
        let answer = || browser.send(&gateway, "POST /graphql", "{ me { subject } }").body;
        eventually(|| answer().contains(why).then_some(()).ok_or_else(answer));
    }
}

fn fields(query: &str) -> HashMap<String, String> {
    Url::parse(&format!("http://provider.invalid/?{query}")).unwrap().query_pairs().into_owned().collect()
}

/// Signs in whoever comes, and checks the client's secret and PKCE. `changes` alter its ID tokens.
fn provider(bench: &Bench, changes: Arc<Mutex<Value>>) -> (Issuer, Gateway) {
    let (key, asked) = (Arc::new(Key::elliptic("k")), Mutex::new(HashMap::new()));
    let issuer = Issuer::with_login(&[&key.clone()], move |url, request| {
        let mut asked = asked.lock().unwrap();
        if let Some(query) = request.line.strip_prefix("GET /vo/authorize?") {
            *asked = fields(query);
            return Response::new(
                302,
                &format!("location: {}?code=granted&state={}\r\n", asked["redirect_uri"], asked["state"]),
                "",
            );
        }
        let (form, asked) = (fields(&text(&request.body)), std::mem::take(&mut *asked));
        let challenge =
            form.get("code_verifier").map(|verifier| URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())));
        let secret = ("authorization".into(), format!("Basic {}", STANDARD.encode("monitor:s%2Fecret")));
        if challenge.is_none()
            || challenge.as_ref() != asked.get("code_challenge")
            || !request.headers.contains(&secret)
        {
            return Response::new(400, "", json!({ "error": "invalid_grant" }));
        }
        let now = jsonwebtoken::get_current_timestamp();
        let mut claims = json!({ "iss": url, "sub": "1f3a", "aud": "monitor", "iat": now, "exp": now + 60, "nonce": asked["nonce"], "groups": ["cms/ops"] });
        claims.as_object_mut().unwrap().extend(changes.lock().unwrap().as_object().unwrap().clone());
        Response::new(200, "", json!({ "id_token": key.sign(&claims) }))
    });
    let (url, secret) = (&issuer.url, bench.write("secret", "\u{feff}s/ecret\r\n"));
    bench.write(
        "data/gridscope.toml",
        format!(
            "[auth]\nissuers = [{{ url = '{url}', vo = 'cms' }}]\nroles = [{{ group = '/cms/ops', role = 'support' }}]
        login = {{ issuer = '{url}', client_id = 'monitor', client_secret_file = '{secret}', name = 'Example IAM' }}"
        ),
    );
    (issuer, Gateway::start(bench, &["serve"]))
}

#[test]
fn only_the_providers_answer_to_this_very_login_counts() {
    let (bench, changes) = (Bench::new(), Arc::new(Mutex::new(json!({}))));
    let (issuer, gateway) = provider(&bench, changes.clone());
    let sign_in = |altered: Value, verifier: Option<&str>| {
        *changes.lock().unwrap() = altered;
        let departure = Request::new("POST /session/provider", None, "").send(&gateway.url).json();
        let host = issuer.url.trim_end_matches("/vo");
        Request::new(&departure["url"].as_str().unwrap().replace(host, "GET "), None, "").send(host);
        Browser::sign_in(
            &gateway,
            json!({ "code": "granted", "verifier": verifier.or(departure["verifier"].as_str()) }),
        )
    };
    let me = sign_in(json!({}), None).unwrap().send(&gateway, "POST /graphql", "{ me { groups roles } }").json();
    assert_eq!(me["data"]["me"], json!({ "groups": ["/cms/ops"], "roles": ["user", "support"] }));
    assert_eq!(sign_in(json!({}), Some("another")).err().unwrap(), "401 login");
    for altered in [
        json!({ "nonce": "x" }),
        json!({ "aud": "other" }),
        json!({ "azp": "other" }),
        json!({ "iss": "https://other.invalid" }),
        json!({ "exp": 1 }),
    ] {
        assert!(sign_in(altered.clone(), None).err().unwrap().starts_with("401"), "{altered}");
    }
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn a_browser_signs_in_at_the_provider_or_with_a_token_and_signs_out() {
    let bench = Bench::new();
    let (issuer, gateway) = provider(&bench, Arc::new(Mutex::new(json!({}))));
    in_browser("sign-in.mjs", json!({ "url": gateway.url, "token": gateway.admin_token, "provider": issuer.url }));
}

//! Browser sessions: how they begin, with a login link or through OpenID Connect, and how they end.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use gridscope_transport::client::Url;
use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::http::{Request, Response};
use crate::support::issuer::{Issuer, Key, with_changes};
use crate::support::*;

/// A browser that has signed in, with the two halves of its session's secret.
pub struct Browser {
    /// The cookie, as `NAME=VALUE`.
    cookie: String,
    header: String,
}

impl Browser {
    /// Posts `body` to `/session`. The error is the status and the error code of a refusal.
    pub fn sign_in(gateway: &Gateway, body: Value) -> Result<Browser, String> {
        let response = Request::new("POST /session", None, body.to_string()).send(&gateway.url);
        let Some(set_cookie) = header_values(&response, "set-cookie").next() else { return Err(response.verdict()) };
        assert_mentions(set_cookie, &["HttpOnly", "SameSite=Strict"]);
        Ok(Browser {
            cookie: set_cookie.split(';').next().unwrap().into(),
            header: response.json()["session"].as_str().unwrap().into(),
        })
    }

    pub fn follow_link(gateway: &Gateway, link: &str) -> Result<Browser, String> {
        let code = link.trim().split(['=', '&']).nth(1).unwrap();
        Browser::sign_in(gateway, json!({ "code": code }))
    }

    fn send(&self, gateway: &Gateway, request_line: &str, query: &str) -> Response {
        let request = Request::new(request_line, None, json!({ "query": query }).to_string());
        request.with("cookie", &self.cookie).with("gridscope-session", &self.header).send(&gateway.url)
    }

    pub fn query(&self, gateway: &Gateway, query: &str) -> Response {
        self.send(gateway, "POST /graphql", query)
    }

    /// Returns the status, and the error code if there is one, of a query in this session.
    fn status(&self, gateway: &Gateway) -> String {
        self.query(gateway, "{ me { subject } }").verdict()
    }
}

fn header_values<'a>(response: &'a Response, name: &'a str) -> impl Iterator<Item = &'a str> {
    let headers = response.head.lines().filter_map(|line| line.split_once(": "));
    headers.filter(move |(header, _)| header.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Returns the link that `gridscope open` prints for the holder of a token.
fn login_link(gateway: &Gateway, token: &str, arguments: &[&str]) -> String {
    let mut open = command(binary("gridscope"));
    open.args(["open", "--print", "--url", &gateway.url]).args(arguments).env("BEARER_TOKEN", token);
    stdout(open.output().unwrap())
}

#[test]
fn a_link_works_once_and_its_session_has_only_the_rights_that_its_credential_still_has() {
    let bench = Bench::with(&[Ad::idle(1).text("JobBatchName", "fit"), Ad::idle(2).text("Owner", "bob")]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let token = bench.run(&["token", "--role", "user", "--user", "alice"]);
    let link = login_link(&gateway, &token, &["fi"]);
    assert_mentions(&link, &[&format!("{}/login#code=", gateway.url), "&next=/tasks/"]);
    let browser = Browser::follow_link(&gateway, &link).unwrap();
    assert_eq!(Browser::follow_link(&gateway, &link).err().unwrap(), "401 link-spent");
    assert_eq!(browser.query(&gateway, "{ jobs { totalCount } }").json()["data"]["jobs"]["totalCount"], 1);
    assert_mentions(&browser.query(&gateway, "mutation { createLoginLink }").body, &["cannot create a sign-in link"]);
    assert_eq!(browser.send(&gateway, "POST /session", "").verdict(), "403 session");
    let cookie_value = browser.cookie.split('=').nth(1).unwrap();
    for secret in [browser.header.as_str(), cookie_value] {
        assert!(!bench.stores(secret) && !gateway.log().contains(secret));
    }

    // Another site's page can make the browser send the cookie, and a server on another port can read the cookie.
    // Neither of them has the header.
    let query = r#"{"query": "{ me { subject } }"}"#;
    let without_header = Request::new("POST /graphql", None, query).with("cookie", &browser.cookie);
    assert_eq!(without_header.send(&gateway.url).verdict(), "401 no-credential");
    let without_cookie = Browser { cookie: "a=b".into(), header: browser.header.clone() };
    assert_eq!(without_cookie.status(&gateway), "401 session-ended");
    let cross_site =
        Request::new("POST /session", Some(token.trim()), "{}").with("origin", "https://elsewhere.example.org");
    assert_eq!(cross_site.send(&gateway.url).verdict(), "401 cross-site");

    let signed_out = Browser::follow_link(&gateway, &login_link(&gateway, &token, &[])).unwrap();
    signed_out.send(&gateway, "DELETE /session", "");
    assert_eq!(signed_out.status(&gateway), "401 session-ended");
    assert_eq!(browser.status(&gateway), "200");

    let tokens = bench.json(&["token", "--list"]);
    bench.run(&["token", "--revoke", tokens[0]["id"].as_str().unwrap()]);
    assert_eq!(browser.status(&gateway), "401 unknown-token");
    let folder_owner = Browser::follow_link(&gateway, &bench.run(&["open", "--print"])).unwrap();
    assert_eq!(folder_owner.status(&gateway), "200");
}

#[test]
fn a_session_ends_when_it_expires_or_its_issuers_token_expires() {
    let key = Key::elliptic("k");
    let issuer = Issuer::start(&[&key]);
    let bench = Bench::new();
    let gateway = issuer.gateway(&bench, "session_hours = 0.002");
    let sign_in = |changes: Value| {
        let token = key.sign(&issuer.claims(changes));
        Browser::follow_link(&gateway, &login_link(&gateway, &token, &[])).unwrap()
    };
    let with_short_token = sign_in(json!({ "exp": jsonwebtoken::get_current_timestamp() + 4 }));
    let with_long_token = sign_in(json!({}));
    for (browser, reason) in [
        (with_short_token, "the token that began this session has expired"),
        (with_long_token, "the session has ended"),
    ] {
        eventually(|| {
            let body = browser.query(&gateway, "{ me { subject } }").body;
            if body.contains(reason) { Ok(()) } else { Err(body) }
        });
    }
}

/// Parses a query string or a URL-encoded form.
fn form_fields(text: &str) -> HashMap<String, String> {
    Url::parse(&format!("http://provider.invalid/?{text}")).unwrap().query_pairs().into_owned().collect()
}

/// The ID tokens that the mock provider issues.
struct IdTokens {
    key: Key,
    /// The changes to the claims of a valid token.
    changes: Value,
}

/// A provider that signs in whoever comes, and checks the client's secret and PKCE.
struct MockProvider {
    issuer: Issuer,
    id_tokens: Arc<Mutex<IdTokens>>,
}

impl MockProvider {
    fn start() -> MockProvider {
        let id_tokens = Arc::new(Mutex::new(IdTokens { key: Key::elliptic("k"), changes: json!({}) }));
        let pending_login = Mutex::new(HashMap::new());
        let issuer = Issuer::with_login(&[], {
            let id_tokens = id_tokens.clone();
            move |issuer_url, request| {
                let mut login = pending_login.lock().unwrap();
                if let Some(query) = request.line.strip_prefix("GET /vo/authorize?") {
                    *login = form_fields(query);
                    let callback = format!("{}?code=granted&state={}", login["redirect_uri"], login["state"]);
                    return Response::new(302, &format!("location: {callback}\r\n"), "");
                }
                token_response(issuer_url, &request, &std::mem::take(&mut *login), &id_tokens.lock().unwrap())
            }
        });
        issuer.publish(&[&id_tokens.lock().unwrap().key]);
        MockProvider { issuer, id_tokens }
    }

    fn start_gateway(&self, bench: &Bench) -> Gateway {
        let url = &self.issuer.url;
        let secret = bench.write("secret", "\u{feff}s/ecret\r\n");
        let settings = format!(
            "[auth]
            issuers = [{{ url = '{url}', vo = 'cms' }}]
            roles = [{{ group = '/cms/ops', role = 'support' }}]
            login = {{ issuer = '{url}', client_id = 'monitor', client_secret_file = '{secret}', name = 'Example IAM', accounts = {{ local = 'preferred_username', far = 'far_accounts' }} }}"
        );
        bench.write("data/gridscope.toml", settings);
        Gateway::start(bench, &["serve"])
    }

    /// Starts a login at the gateway, and visits the provider. Returns the login's PKCE verifier.
    fn authorize(&self, gateway: &Gateway) -> Value {
        let mut login = Request::new("POST /session/provider", None, "").send(&gateway.url).json();
        let server_url = self.issuer.url.trim_end_matches("/vo");
        let path = login["url"].as_str().unwrap().strip_prefix(server_url).unwrap();
        Request::new(&format!("GET {path}"), None, "").send(server_url);
        login["verifier"].take()
    }

    /// Goes through a whole login, in which the ID token has these changes.
    fn sign_in(&self, gateway: &Gateway, changes: Value) -> Result<Browser, String> {
        self.id_tokens.lock().unwrap().changes = changes;
        let verifier = self.authorize(gateway);
        Browser::sign_in(gateway, json!({ "code": "granted", "verifier": verifier }))
    }
}

/// Responds to a token request. `login` holds the parameters of the authorization request.
fn token_response(issuer_url: &str, request: &Request, login: &HashMap<String, String>, tokens: &IdTokens) -> Response {
    let form = form_fields(&text(&request.body));
    let challenge =
        form.get("code_verifier").map(|verifier| URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())));
    let passes_pkce = challenge.is_some() && challenge.as_ref() == login.get("code_challenge");
    let authorization = ("authorization".into(), format!("Basic {}", STANDARD.encode("monitor:s%2Fecret")));
    if !passes_pkce || !request.headers.contains(&authorization) {
        return Response::new(400, "", json!({ "error": "invalid_grant" }));
    }
    let now = jsonwebtoken::get_current_timestamp();
    let claims = json!({
        "iss": issuer_url, "sub": "1f3a", "aud": "monitor", "iat": now, "exp": now + 60, "nonce": login["nonce"],
        "groups": ["cms/ops"],
    });
    let id_token = tokens.key.sign(&with_changes(claims, &tokens.changes));
    Response::new(200, "", json!({ "id_token": id_token, "access_token": "unused", "token_type": "Bearer" }))
}

#[test]
fn only_an_id_token_for_this_very_login_is_accepted() {
    let bench = Bench::new();
    let provider = MockProvider::start();
    let gateway = provider.start_gateway(&bench);
    for changes in [
        json!({}),
        json!({ "aud": ["other", "monitor"], "azp": "monitor" }),
        json!({ "groups": null, "wlcg.groups": ["/cms/ops"] }),
        json!({ "email_verified": "true", "updated_at": "2026-01-01T00:00:00Z" }),
    ] {
        let browser = provider.sign_in(&gateway, changes.clone()).unwrap();
        let response = browser.query(&gateway, "{ me { groups roles } }").json();
        assert_eq!(
            response["data"]["me"],
            json!({ "groups": ["/cms/ops"], "roles": ["user", "support"] }),
            "{changes}"
        );
    }

    provider.authorize(&gateway);
    let with_other_verifier = Browser::sign_in(&gateway, json!({ "code": "granted", "verifier": "another" }));
    assert_eq!(with_other_verifier.err().unwrap(), "401 login");

    let in_two_hours = jsonwebtoken::get_current_timestamp() + 7200;
    for (changes, expected) in [
        (json!({ "nonce": "x" }), "401 login"),
        (json!({ "nonce": null }), "401 login"),
        (json!({ "aud": "other" }), "401 login"),
        (json!({ "azp": "other" }), "401 login"),
        (json!({ "iss": "https://other.invalid" }), "401 login"),
        (json!({ "sub": "" }), "401 login"),
        (json!({ "exp": 1 }), "401 token-expired"),
        (json!({ "nbf": in_two_hours }), "401 token-not-yet-valid"),
        (json!({ "iat": in_two_hours }), "401 token-not-yet-valid"),
    ] {
        assert_eq!(provider.sign_in(&gateway, changes.clone()).err().unwrap(), expected, "{changes}");
    }
}

#[test]
fn claims_name_a_persons_accounts_at_several_origins() {
    let owned = |cluster, owner: &str| Ad::completed(cluster, 60, 0).text("Owner", owner);
    let bench = Bench::with(&[owned(1, "alice"), owned(2, "bob"), owned(3, "al")]);
    let far = bench.write("far", ad::history(&[owned(4, "alice"), owned(5, "al"), owned(6, "al2")]));
    bench.run(&["import", &far, "--origin", "far"]);
    let provider = MockProvider::start();
    let gateway = provider.start_gateway(&bench);
    let jobs = |claims: Value| {
        let browser = provider.sign_in(&gateway, with_changes(json!({ "groups": [] }), &claims)).unwrap();
        let response = browser.query(&gateway, "{ jobs(sort: {by: job}) { nodes { schedulerId } } }").json();
        pick(&response["data"]["jobs"]["nodes"], "schedulerId")
    };
    assert_eq!(
        jobs(json!({ "preferred_username": "alice", "far_accounts": ["al", "al2"] })),
        json!([["1.0"], ["5.0"], ["6.0"]])
    );
    assert_eq!(jobs(json!({ "preferred_username": "", "far_accounts": 7 })), json!([]));
}

#[test]
fn an_id_token_needs_the_signature_of_a_published_key_and_keys_can_rotate() {
    let bench = Bench::new();
    let provider = MockProvider::start();
    let gateway = provider.start_gateway(&bench);
    for (key, expected) in [(Key::elliptic("k"), "401 token-signature"), (Key::rsa("new"), "401 token-key")] {
        provider.id_tokens.lock().unwrap().key = key;
        assert_eq!(provider.sign_in(&gateway, json!({})).err().unwrap(), expected);
    }
    provider.issuer.publish(&[&provider.id_tokens.lock().unwrap().key]);
    eventually(|| provider.sign_in(&gateway, json!({})));
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn a_browser_signs_in_at_the_provider_or_with_a_token_and_signs_out() {
    let bench = Bench::new();
    let provider = MockProvider::start();
    let gateway = provider.start_gateway(&bench);
    bench.import(&crate::support::ad::history(&[Ad::completed(1, 60, 0)]));
    let given = json!({ "url": gateway.url, "token": gateway.admin_token, "provider": provider.issuer.url });
    in_browser("sign-in.mjs", given);
}

/// npm's `oidc-provider`, as `tests/oidc/provider.js` sets it up. It is killed when this is dropped.
struct RealProvider {
    process: Child,
    output: BufReader<ChildStdout>,
    log_file: String,
    url: String,
}

impl RealProvider {
    fn start(bench: &Bench) -> RealProvider {
        let log_file = bench.path("provider.log");
        let mut node = command("node");
        node.arg(repository().join("tests/oidc/provider.js"));
        node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log_file).unwrap());
        let mut process = node.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut provider = RealProvider { process, output, log_file, url: String::new() };
        provider.url = provider.read_line();
        provider
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the provider has ended: {}", std::fs::read_to_string(&self.log_file).unwrap());
        line.trim().into()
    }

    /// Starts a gateway, and registers it as the provider's client.
    fn start_gateway(&mut self, bench: &Bench) -> Gateway {
        let url = &self.url;
        let secret = bench.write("secret", "s/ecret\n");
        let settings = format!(
            "[auth]
            issuers = [{{ url = '{url}', vo = 'cms' }}]
            roles = [{{ group = '/cms/ops', role = 'support' }}]
            login = {{ issuer = '{url}', client_id = 'gridscope', client_secret_file = '{secret}', scopes = ['groups'] }}"
        );
        bench.write("data/gridscope.toml", settings);
        let gateway = Gateway::start(bench, &["serve"]);
        writeln!(self.process.stdin.as_mut().unwrap(), "{}/login", gateway.url).unwrap();
        assert_eq!(self.read_line(), "ready");
        gateway
    }

    /// Does what the sign-in page and a person do, up to the provider's callback. Returns the body that the page then
    /// posts to `/session`.
    fn authorize(&self, gateway: &Gateway, user: &str) -> Value {
        let login = eventually(|| {
            let response = Request::new("POST /session/provider", None, "").send(&gateway.url);
            if response.status == 200 { Ok(response.json()) } else { Err(response.body) }
        });
        let mut visit = ProviderVisit { provider_url: &self.url, cookies: HashMap::new() };
        let login_page = visit.navigate("GET", login["url"].as_str().unwrap(), "");
        let consent_page = visit.submit(&login_page, "login", &format!("login={user}&password=any"));
        let redirect = visit.submit(&consent_page, "consent", "");

        let callback = header_values(&redirect, "location").next().expect(&redirect.body);
        let (page, query) = callback.split_once('?').unwrap();
        assert_eq!(page, format!("{}/login", gateway.url));
        let fields = form_fields(query);
        assert!(fields.contains_key("code"), "{callback}");
        assert_eq!(login["state"], fields["state"]);
        json!({ "code": fields["code"], "verifier": login["verifier"] })
    }
}

impl Drop for RealProvider {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// A browser's visit to the real provider's pages. It sends requests only to the provider.
struct ProviderVisit<'a> {
    provider_url: &'a str,
    /// The latest value of each cookie. Their paths are ignored.
    cookies: HashMap<String, String>,
}

impl ProviderVisit<'_> {
    const MAX_REDIRECTS: usize = 5;

    /// Returns the path and the query of a URL at the provider, or `None` for a URL that leads elsewhere.
    fn path_of(&self, url: &str) -> Option<String> {
        let path = url.strip_prefix(self.provider_url).unwrap_or(url);
        path.starts_with('/').then(|| path.to_owned())
    }

    fn send(&mut self, method: &str, path: &str, form: &str) -> Response {
        let cookies: Vec<String> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response = Request::new(&format!("{method} {path}"), None, form)
            .with("host", self.provider_url.trim_start_matches("http://"))
            .with("cookie", &cookies.join("; "))
            .with("content-type", "application/x-www-form-urlencoded")
            .send(self.provider_url);
        for set_cookie in header_values(&response, "set-cookie") {
            let (name, value) = set_cookie.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.into(), value.into());
        }
        response
    }

    /// Sends a request and follows redirects. Returns a page, or a redirect that leads away from the provider.
    fn navigate(&mut self, method: &str, url: &str, form: &str) -> Response {
        let path = self.path_of(url).expect(url);
        let mut response = self.send(method, &path, form);
        for _ in 0..Self::MAX_REDIRECTS {
            let next_path = header_values(&response, "location").next().and_then(|location| self.path_of(location));
            let Some(path) = next_path else { return response };
            response = self.send("GET", &path, "");
        }
        panic!("too many redirects from {url}");
    }

    /// Checks that a page has the form for `prompt`, and submits that form with the URL-encoded `fields`.
    fn submit(&mut self, page: &Response, prompt: &str, fields: &str) -> Response {
        assert_mentions(&page.body, &[&format!(r#"name="prompt" value="{prompt}""#)]);
        let (_, after_action) = page.body.split_once(r#" action=""#).unwrap();
        let (action, _) = after_action.split_once('"').unwrap();
        self.navigate("POST", action, &format!("prompt={prompt}&{fields}"))
    }
}

#[test]
#[ignore = "needs npm's oidc-provider: run tests/run --all"]
fn a_login_at_a_real_provider_gives_the_name_and_role_and_cannot_be_replayed() {
    let bench = Bench::new();
    let mut provider = RealProvider::start(&bench);
    let gateway = provider.start_gateway(&bench);
    let me = |browser: &Browser| browser.query(&gateway, "{ me { subject groups roles } }").json()["data"]["me"].take();

    let callback = provider.authorize(&gateway, "alice");
    let alice = Browser::sign_in(&gateway, callback.clone()).unwrap();
    let subject = format!("{},alice", provider.url);
    assert_eq!(me(&alice), json!({ "subject": subject, "groups": ["/cms/ops"], "roles": ["user", "support"] }));

    assert_eq!(Browser::sign_in(&gateway, callback.clone()).err().unwrap(), "401 login");
    assert_eq!(alice.status(&gateway), "200");

    let bob = Browser::sign_in(&gateway, provider.authorize(&gateway, "bob")).unwrap();
    assert_eq!(me(&bob), json!({ "subject": format!("{},bob", provider.url), "groups": [], "roles": ["user"] }));

    // An unused code does not work with the PKCE verifier of another login.
    let mut mixed = provider.authorize(&gateway, "alice");
    mixed["verifier"] = callback["verifier"].clone();
    assert_eq!(Browser::sign_in(&gateway, mixed).err().unwrap(), "401 login");
}

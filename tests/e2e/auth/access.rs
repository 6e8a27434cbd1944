//! Every root field and every route, with every role. A new one fails here until it is given its row.

use std::collections::BTreeSet;

use gridscope_schema::wire;
use gridscope_schema::wire::{AgentInfo, Record};
use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::*;

/// The tables below have a column for each, in this order.
const ROLES: [(&str, &str); 7] = [
    ("user", "--user own"),
    ("lead", "--user own --project led"),
    ("site-admin", "--user own --site Home"),
    ("manager", "--user own"),
    ("support", ""),
    ("admin", ""),
    ("agent", ""),
];

/// Four people's jobs: the caller's Own, one of the project that they Lead, one at their Site, and a Foreign one.
/// Whatever is particular to a job has its mark in it, such as `xLx`.
const MARKS: [char; 4] = ['O', 'L', 'S', 'F'];
const BY_SCOPE: &str = "O OL OS O OLSF OLSF -";
const FOR_WRITERS: &str = "O OL OS O OLSF OLSF !";
const NO_ONE: &str = "- - - - - - -";
const REFUSED: &str = "! ! ! ! ! ! !";
const FOR_READERS: &str = "- - - - - - !";
const FOR_ADMINS: &str = "! ! ! ! ! - !";

const DAY: &str = "since: 1779990000, until: 1780070000";
const BUDGET: &str = "unit: coreHours, amount: 1, since: 1779990000";
const ATTEMPT: &str = "task host name jobHolds { reason }";

/// A field, a selection of it, and for each role the marks in the answer: `-` for none, `!` for a refusal.
/// With `#` in it, the selection is asked once for each job, with that job's mark or number.
fn fields() -> Vec<(&'static str, String, &'static str)> {
    let task = format!(
        "name mainCause {{ meaning }} jobs {{ nodes {{ {ATTEMPT} }} }} groups(by: host) {{ key {{ host }} }} why {{ causes {{ host }} }}"
    );
    vec![
        ("me", "{ subject grants { rule } }".into(), NO_ONE),
        ("freshness", "{ sources { origin problems } }".into(), NO_ONE),
        ("tasks", format!("{{ nodes {{ {task} }} }}"), BY_SCOPE),
        ("task", format!("(name: \"x#x\") {{ {task} }}"), BY_SCOPE),
        // An ambiguous name is answered with the names that fit.
        ("task", "(name: \"task\") { name }".into(), BY_SCOPE),
        ("jobs", format!("{{ nodes {{ {ATTEMPT} }} }}"), BY_SCOPE),
        ("attempts", format!("(filter: {{host: \"host-x#x\"}}) {{ nodes {{ {ATTEMPT} }} }}"), BY_SCOPE),
        ("job", format!("(id: \"##.0\") {{ attempts {{ {ATTEMPT} }} why {{ causes {{ host }} }} }}"), BY_SCOPE),
        ("groups", "(by: [task, host]) { key { task host } }".into(), BY_SCOPE),
        ("holds", format!("{{ nodes {{ reason attempt {{ {ATTEMPT} }} }} }}"), BY_SCOPE),
        ("holdGroups", "(by: [task]) { key { task } }".into(), BY_SCOPE),
        ("usage", "(by: [group]) { rows { key { group } } }".into(), "O OL OS OLSF OLSF OLSF -"),
        ("usage", "(by: [task]) { rows { key { task } } }".into(), "O OL OS ! OLSF OLSF -"),
        ("sites", "{ name attempts { total } usage { coreSeconds } }".into(), FOR_READERS),
        ("capacity", "{ site origin }".into(), FOR_READERS),
        ("agents", "{ source problems }".into(), "- - S - SF SF -"),
        ("nodes", "{ name notes series { host } events { text } }".into(), "- - S - SF SF -"),
        ("cluster", "(site: \"Home\") { nodes { name } }".into(), "- - S - S S -"),
        ("cluster", "(site: \"Away\") { nodes { name } }".into(), "- - - - F F -"),
        ("nodeReport", "(node: \"x#x\") { title }".into(), "- - S - SF SF -"),
        ("jobReport", "(id: \"##.0\") { subtitle facts { value } }".into(), BY_SCOPE),
        // With one group, there is no table by group.
        ("periodReport", "{ sections { tables { columns { texts } } } }".into(), "- OL OS OLSF OLSF OLSF -"),
        (
            "periodReport",
            "(filter: {host: \"host-xFx\"}) { sections { tables { columns { texts } } } }".into(),
            "- - - - F F -",
        ),
        ("findings", "{ examined tasks { task user findings { message } } }".into(), BY_SCOPE),
        ("findings", "(trial: {name: \"f\", text: \"\"}) { examined }".into(), "! ! - ! - - !"),
        ("rulebook", "{ problems rules { name } }".into(), FOR_READERS),
        ("incidents", "{ title evidence }".into(), FOR_READERS),
        // With a real incident and a real mail server, these are in `notifications.rs`.
        ("annotateIncident", "(id: \"none\", text: \"t\") { id }".into(), REFUSED),
        ("removeIncidentNote", "(id: \"none\", note: \"none\") { id }".into(), REFUSED),
        ("silenceIncident", "(id: \"none\") { id }".into(), REFUSED),
        ("subscribe", "(subscription: {address: \"a@example.org\", events: held}) { id }".into(), REFUSED),
        ("confirmSubscription", "(code: \"none\") { id }".into(), REFUSED),
        ("unsubscribe", String::new(), FOR_READERS),
        ("notifications", "{ subscriptions { owner address } }".into(), NO_ONE),
        ("roofline", "{ title }".into(), NO_ONE),
        ("addRemark", "(job: $job#, remark: {kind: tag, text: \"x#x\"}) { text }".into(), FOR_WRITERS),
        ("removeRemark", "(job: $jobF, id: \"none\")".into(), "! ! ! ! - - !"),
        ("shareJob", "(job: $job#) { x#x: expires }".into(), FOR_WRITERS),
        ("revokeShareLink", "(id: \"none\")".into(), FOR_READERS),
        ("metrics", "{ name }".into(), NO_ONE),
        ("search", "(text: \"x\") { name detail }".into(), BY_SCOPE),
        ("search", "(text: \"##\") { name detail }".into(), BY_SCOPE),
        ("timeline", format!("(filter: {{host: \"host-x#x\"}}, {DAY}) {{ x#x: failed }}"), BY_SCOPE),
        ("histogram", "(of: wallSeconds, filter: {host: \"host-x#x\"}) { x#x: count }".into(), BY_SCOPE),
        (
            "board",
            format!(
                "{{ name queueOrigins links {{ url }} health({DAY}) {{ grounds }} timeline({DAY}) {{ running }} }}"
            ),
            FOR_READERS,
        ),
        ("address", String::new(), FOR_READERS),
        ("time", String::new(), NO_ONE),
        ("budgets", "{ project }".into(), "O O O OLSF OLSF OLSF !"),
        ("setBudget", format!("(budget: {{origin: \"Home\", project: \"p\", {BUDGET}}}) {{ used }}"), "! ! - ! ! - !"),
        ("setBudget", format!("(budget: {{origin: \"local\", project: \"p\", {BUDGET}}}) {{ used }}"), FOR_ADMINS),
        ("removeBudgets", "(origin: \"Away\", project: \"p\")".into(), FOR_ADMINS),
        ("notices", "{ text }".into(), FOR_READERS),
        ("capacityOverTime", format!("({DAY}, interval: hour) {{ cpus }}"), FOR_READERS),
        ("deliveries", format!("({DAY}, interval: month) {{ site }}"), FOR_READERS),
        ("createLoginLink", String::new(), FOR_READERS),
        ("postNotice", "(notice: {site: \"Home\", kind: downtime, text: \"t\"}) { id }".into(), "! ! - ! ! - !"),
        ("postNotice", "(notice: {site: \"Away\", kind: downtime, text: \"t\"}) { id }".into(), FOR_ADMINS),
        ("postNotice", "(notice: {kind: announcement, text: \"t\"}) { id }".into(), FOR_ADMINS),
        ("removeNotice", "(id: $notice)".into(), FOR_ADMINS),
        ("describeSite", "(site: \"Home\", links: [])".into(), "! ! - ! ! - !"),
        ("describeSite", "(site: \"Away\", links: [])".into(), FOR_ADMINS),
        ("tokens", "{ id }".into(), FOR_ADMINS),
        ("imports", "{ id }".into(), FOR_ADMINS),
        ("createToken", "(role: support) { id }".into(), FOR_ADMINS),
        ("inviteAgent", "(origin: \"new\") { id }".into(), FOR_ADMINS),
        ("revokeToken", "(id: \"none\")".into(), FOR_ADMINS),
        ("confirmPrivacy", "(agent: \"none\")".into(), FOR_ADMINS),
        ("renewToken", "(id: $token) { id }".into(), FOR_ADMINS),
        ("forgetAgent", "(id: \"none\")".into(), FOR_ADMINS),
        ("withdrawOrigin", "(origin: \"Away\") { jobs }".into(), FOR_ADMINS),
        ("withdrawImport", "(id: $import) { jobs }".into(), FOR_ADMINS),
    ]
}

/// A route, a request for it, and the status for each role, then for no credential, then for a wrong one.
const ROUTES: [(&str, &str, &str); 25] = [
    ("/graphql", "POST /graphql", "200 200 200 200 200 200 200 401 401"),
    ("/graphql", "GET /graphql", "307"),
    ("/ingest", "POST /ingest", "403 403 403 403 403 403 200 401 401"),
    ("/diagnose", "POST /diagnose", "400 400 400 400 400 400 403 401 401"),
    ("/shared", "GET /shared", "200"),
    ("/shared", "POST /shared", "400"),
    ("/es", "GET /es", "200 200 200 200 200 200 403 401 401"),
    ("/es/", "GET /es/", "200 200 200 200 200 200 403 401 401"),
    ("/es/{*path}", "GET /es/gridscope-jobs/_mapping", "200 200 200 200 200 200 403 401 401"),
    ("/healthz", "GET /healthz", "200"),
    ("/metrics", "GET /metrics", "200"),
    ("/metrics/sites", "GET /metrics/sites", "200 200 200 200 200 200 403 401 401"),
    ("/session", "GET /session", "200"),
    ("/session", "POST /session", "200 200 200 200 200 200 403 401 401"),
    ("/session", "DELETE /session", "401"),
    ("/session/provider", "POST /session/provider", "404"),
    ("/", "GET /", "200"),
    ("/{section}", "GET /tasks", "200"),
    ("/{section}", "GET /nothing", "404"),
    ("/{section}/{name}", "GET /sites/Home", "200"),
    ("/console", "GET /console", "200"),
    ("/assets/{file}", "GET /assets/..%2Fstore.sqlite", "404"),
    // These are on the data folder's socket alone.
    ("/import", "POST /import", "405"),
    ("/refresh", "POST /refresh", "405"),
    ("/operate", "POST /operate", "405"),
];

fn marks_in(text: &str) -> String {
    // Nodes' names are in lower case. A random secret may have a mark's letters, but hardly as a word.
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric());
    MARKS.iter().filter(|mark| words().any(|word| word.eq_ignore_ascii_case(&format!("x{mark}x")))).collect()
}

fn job(number: u32, mark: char) -> Ad {
    let ad =
        Ad::completed(number, 60, 1).text("Owner", &if mark == 'O' { "own".into() } else { format!("user-x{mark}x") });
    let texts = [
        ("JobBatchName", "task"),
        ("LastRemoteHost", "host"),
        ("JobDescription", "name"),
        ("AcctGroup", "group"),
        ("LastHoldReason", "reason"),
    ];
    let ad = texts.iter().fold(ad, |ad, (name, start)| ad.text(name, &format!("{start}-x{mark}x")));
    ad.set("NumHolds", 1)
        .set("MemoryUsage", 990)
        .set("LastHoldReasonCode", 13)
        .text("ProjectName", if mark == 'L' { "led" } else { "other" })
        .text("MATCH_GLIDEIN_CMSSite", if mark == 'S' { "Home" } else { "Away" })
}

fn start() -> (Bench, Gateway, Vec<String>) {
    let bench = Bench::new();
    bench.import(&history(&(1..).zip(MARKS).map(|(number, mark)| job(number, mark)).collect::<Vec<_>>()));
    let gateway = Gateway::start(&bench, &["serve"]);
    for (origin, folder) in [("Home", "xSx"), ("Away", "xFx")] {
        let site = Site::of(&bench, origin, &gateway.url);
        site.files.write(&format!("{folder}/history"), "");
        let mut agent = command(binary("gridscope-agent"));
        agent.args(["run", "--once", "--gateway", &gateway.url, "--state", &site.files.path("state")]);
        stdout(
            agent
                .args(["--htcondor-spool", &site.files.path(folder)])
                .env("BEARER_TOKEN", &site.token)
                .output()
                .unwrap(),
        );
        Site::new(&site.url, &site.token).send_lines(&format!("load,hostname={folder} value=1"), "");
    }
    for mark in MARKS {
        gateway.ask(&format!("mutation {{ setBudget(budget: {{project: \"group-x{mark}x\", {BUDGET}}}) {{ used }} }}"));
    }
    let tokens = ROLES.map(|(role, options)| bench.token(&format!("{role} {options}"))).into();
    (bench, gateway, tokens)
}

/// Returns the token of an agent that may sign the accounts of the origin `local` in.
fn vouching_token(gateway: &Gateway) -> String {
    let invitation = gateway.ask("mutation { inviteAgent(origin: \"local\", signsInUsers: true) { token } }");
    invitation["inviteAgent"]["token"].as_str().unwrap().into()
}

fn for_account(line: &str, token: Option<&str>, body: impl Into<Vec<u8>>) -> Request {
    Request::new(line, token, body).with("gridscope-account", "own")
}

#[test]
fn every_root_field_shows_each_role_just_what_it_may_see() {
    let (bench, gateway, tokens) = start();
    let schema = gateway.ask("{ __schema { queryType { fields { name } } mutationType { fields { name } } subscriptionType { name } } __type(name: \"Role\") { enumValues { name } } }");
    let names = |list: &Value| {
        list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>()
    };
    let [queries, mutations] = ["queryType", "mutationType"].map(|root| names(&schema["__schema"][root]["fields"]));
    assert_eq!(
        &queries | &mutations,
        fields().iter().map(|(name, ..)| name.to_string()).collect(),
        "each root field needs a row"
    );
    assert_eq!(
        (names(&schema["__type"]["enumValues"]).len(), &schema["__schema"]["subscriptionType"]),
        (ROLES.len(), &Value::Null)
    );

    let import = bench.json(&["import", "--list"])[0]["id"].to_string();
    let notice = gateway.ask("mutation { postNotice(notice: {site: \"Away\", kind: downtime, text: \"t\"}) { id } }")["postNotice"]["id"].to_string();
    let renewed = gateway.ask("mutation { createToken(role: support) { id } }")["createToken"]["id"].to_string();
    let ids =
        (1..=4).map(|number| gateway.ask(&format!("{{ job(id: \"{number}.0\") {{ id }} }}"))["job"]["id"].to_string());
    let ids = Vec::from_iter(MARKS.into_iter().zip(ids));
    let voucher = vouching_token(&gateway);
    for (field, selection, expected) in fields() {
        let operation = if mutations.contains(field) { "mutation" } else { "query" };
        let seen = |token: &String| {
            let ask = |(number, mark): (u32, char)| {
                let selection = selection
                    .replace("##", &number.to_string())
                    .replace('#', &mark.to_string())
                    .replace("$import", &import)
                    .replace("$token", &renewed)
                    .replace("$notice", &notice);
                let selection = ids.iter().fold(selection, |text, (mark, id)| text.replace(&format!("$job{mark}"), id));
                let query = format!("{operation} {{ {field} {selection} }}");
                if *token != voucher {
                    return gateway.ask_as(token, &query);
                }
                for_account("POST /graphql", Some(token), json!({ "query": query }).to_string())
                    .send(&gateway.url)
                    .json()
            };
            let answers: Vec<Value> =
                (1..).zip(MARKS).take(if selection.contains('#') { 4 } else { 1 }).map(ask).collect();
            let error = answers.iter().map(|answer| &answer["errors"][0]).find(|error| !error.is_null());
            assert!(error.is_none_or(|error| error["path"].is_array()), "{field}: {error:?}");
            // A count is asked for under its job's mark, and shows that unless it is 0.
            let shown = json!(answers).to_string();
            match marks_in(&MARKS.iter().fold(shown, |shown, mark| shown.replace(&format!("\"x{mark}x\":0"), ""))) {
                marks if marks.is_empty() => if error.is_some() { "!" } else { "-" }.into(),
                marks => marks,
            }
        };
        assert_eq!(Some(&*seen(&voucher)), expected.split(' ').next(), "a host's account: {field} {selection}");
        assert_eq!(tokens.iter().map(seen).collect::<Vec<String>>().join(" "), expected, "{field} {selection}");
    }
    assert_mentions(
        &gateway.log(),
        &["refused an admin's action action=\"withdrawImport\" by=\"token:", "withdrew an import", "issued a token"],
    );
}

#[test]
fn every_route_answers_each_role_as_it_should() {
    let (_bench, gateway, tokens) = start();
    let sources = stdout(
        command("find")
            .arg(repository().join("gateway"))
            .args(["-name", "*.rs", "-exec", "cat", "{}", "+"])
            .output()
            .unwrap(),
    );
    let declared: BTreeSet<&str> =
        sources.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap()).collect();
    assert_eq!(declared, ROUTES.iter().map(|(route, ..)| *route).collect(), "each route needs a row");
    assert!([".nest(", ".nest_service(", ".route_service(", ".fallback("].iter().all(|other| !sources.contains(other)));

    let report = Record::Agent(AgentInfo { id: "1".into(), ..AgentInfo::default() });
    let credentials: Vec<_> = tokens.iter().map(|token| Some(token.as_str())).chain([None, Some("wrong")]).collect();
    for (route, line, expected) in ROUTES {
        let body = if route == "/ingest" {
            wire::pack([&report.encode()])
        } else {
            br#"{"query": "{ me { subject } }"}"#.into()
        };
        let answers = credentials.iter().map(|token| Request::new(line, *token, body.clone()).send(&gateway.url));
        let mut statuses: Vec<String> = answers
            .inspect(|it| assert_eq!(marks_in(&it.body), "", "{line}: {}", it.body))
            .map(|it| it.status.to_string())
            .collect();
        if !expected.contains(' ') {
            statuses.dedup();
        }
        assert_eq!(statuses.join(" "), expected, "{line}");
    }
    // Only an agent that was invited to may speak for an account, and only in GraphQL.
    let (voucher, query) = (vouching_token(&gateway), r#"{"query": "{ me { subject } }"}"#);
    let status = |line, token| for_account(line, token, query).send(&gateway.url).status;
    let statuses = Vec::from_iter(credentials.iter().map(|token| status("POST /graphql", *token)));
    assert_eq!(statuses, [403, 403, 403, 403, 403, 403, 403, 401, 401]);
    let routes = ["POST /graphql", "GET /es", "POST /session", "GET /metrics/sites", "POST /diagnose"];
    assert_eq!(routes.map(|line| status(line, Some(&voucher))), [200, 403, 403, 403, 403]);

    let as_other = Request::new("POST /ingest", Some(&tokens[6]), wire::pack([&report.encode()]))
        .with(wire::ORIGIN_HEADER, "Home");
    assert_eq!(as_other.send(&gateway.url).verdict(), "403 origin");
}

#[test]
fn the_search_api_shows_each_role_just_its_documents_values_and_counts() {
    let (_bench, gateway, tokens) = start();
    // Elasticsearch would list here the values of documents that a filter has left out.
    let all_values = |field| json!({ "size": 0, "query": { "match_none": {} }, "aggs": { "a": { "terms": { "field": field, "min_doc_count": 0 } } } });
    let of_pattern = |pattern: &str| json!({ "query": { "query_string": { "query": pattern } } });
    let by_mark =
        MARKS.map(|mark| (format!("x{mark}x"), json!({ "query_string": { "query": format!("group:*x{mark}x") } })));
    let counts =
        json!({ "size": 0, "aggs": { "a": { "filters": { "filters": serde_json::Map::from_iter(by_mark) } } } });
    let of_totals = "O OL OS OLSF OLSF OLSF -";
    let searches = [
        ("jobs", json!({}), BY_SCOPE),
        ("attempts", of_pattern("NOT user:nobody OR host:/.*x/"), BY_SCOPE),
        ("holds", of_pattern("reason*"), BY_SCOPE),
        ("jobs", all_values("task"), BY_SCOPE),
        ("holds", all_values("hold_reason"), BY_SCOPE),
        ("attempts", counts.clone(), BY_SCOPE),
        ("usage", json!({}), of_totals),
        ("usage", counts, of_totals),
    ];
    for (index, search, expected) in searches {
        let seen = |token: &String| {
            let shown = gateway.search_as(token, index, &search).to_string();
            let hide_empty = |shown: String, mark| shown.replace(&format!("\"x{mark}x\":{{\"doc_count\":0}}"), "");
            Some(marks_in(&MARKS.iter().fold(shown, hide_empty))).filter(|it| !it.is_empty()).unwrap_or("-".into())
        };
        assert_eq!(tokens.iter().map(seen).collect::<Vec<String>>().join(" "), expected, "{index} {search}");
    }
    let figures = json!({ "aggs": { "users": { "cardinality": { "field": "user" } }, "wall": { "sum": { "field": "wall_seconds" } } } });
    let answers: Value = tokens[..6].iter().map(|token| gateway.search_as(token, "jobs", &figures)).collect();
    assert_eq!(
        pick(&answers, "hits/total/value aggregations/users/value aggregations/wall/value"),
        json!([1, 2, 2, 1, 4, 4].map(|jobs| json!([jobs, jobs, f64::from(jobs * 60)])))
    );
}

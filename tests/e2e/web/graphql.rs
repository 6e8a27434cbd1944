//! GraphQL over HTTP.

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::*;

fn recorded() -> (Bench, Gateway) {
    let bench = Bench::of_capture(VERSIONS[1]);
    let gateway = Gateway::start(&bench, &["serve"]);
    (bench, gateway)
}

fn token(bench: &Bench, arguments: &str) -> String {
    bench.run(&[&["token"], &arguments.split(' ').collect::<Vec<_>>()[..]].concat()).trim().into()
}

#[test]
fn the_exported_schema_is_current() {
    let exported = std::fs::read_to_string(repository().join("gateway/server/schema.graphql")).unwrap();
    let current = stdout(command(binary("gridscope")).arg("schema").output().unwrap());
    assert!(exported == current, "run: gridscope schema > gateway/server/schema.graphql");
}

#[test]
fn every_field_is_described_and_the_manuals_queries_run() {
    let ((bench, gateway), start) = (recorded(), jiff::Timestamp::now().as_second() - 600);
    bench.import(&format!(
        "JobId=4711 JobName=fit UserId=ada(5) GroupId=g(5) JobState=COMPLETED ExitCode=0:0 SubmitTime={start} StartTime={start} EndTime={} NodeList=g1 \
         TRES=cpu=1,node=1,gres/gpu=1\n",
        start + 300
    ));
    let readings = [("nv_util", "g1,type=accelerator,type-id=0"), ("load", "g1")]
        .map(|(name, tags)| node::lines(name, tags, start + 60, [1.0; 4]));
    agent::Site::of(&bench, "local", &gateway.url).send_lines(&readings.concat(), "");
    let types = gateway.ask("{ __schema { types { name fields { name description } inputFields { name description } enumValues { name description } } } }");
    for kind in types["__schema"]["types"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|kind| !kind["name"].as_str().unwrap().starts_with("__"))
    {
        let members =
            ["fields", "inputFields", "enumValues"].into_iter().filter_map(|list| kind[list].as_array()).flatten();
        members.for_each(|member| assert!(member["description"].is_string(), "{} {member}", kind["name"]));
    }
    let manual = std::fs::read_to_string(repository().join("docs/api.md")).unwrap();
    let examples: Vec<&str> =
        manual.split("```graphql").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 3);
    examples.iter().for_each(|query| assert!(!gateway.ask(query).to_string().contains("[]"), "{query}"));
}

#[test]
fn data_needs_a_valid_token_even_on_loopback() {
    let (bench, gateway) = recorded();
    let query = r#"{"query": "{ me { subject fqans } }"}"#;
    let admin = token(&bench, "--role admin");
    assert_eq!(gateway.http("POST /graphql", Some(&admin), query).0, 200);
    assert!(
        !bench.stores(&admin) && !bench.stores(&gateway.admin_token) && !gateway.log().contains(&gateway.admin_token)
    );
    bench.run(&["token", "--revoke", bench.json(&["token", "--list"])[0]["id"].as_str().unwrap()]);
    for token in [None, Some("guess"), Some(&*admin)] {
        let (status, body) = gateway.http("POST /graphql", token, query);
        assert!(status == 401 && body.contains("gridscope token"), "{status} {body}");
    }
    assert_eq!(gateway.http("GET /healthz", None, ""), (200, "ok\n".into()));
    assert_mentions(&gateway.http("GET /metrics", None, "").1, &["gridscope_refused_credentials_total 3"]);
    assert_mentions(&text(&bench.try_run(&["serve", "--listen", "0.0.0.0:0"]).stderr), &["loopback only"]);
}

#[test]
fn each_role_sees_its_own_scope_even_from_the_cache() {
    let (bench, gateway) = recorded();
    let query = "{ jobs { totalCount } holds { totalCount } tasks { totalCount } groups(by: [user]) { key { user } }
        task(name: \"2612\") { size } job(id: \"12.0\") { attempts { user } } usage(by: [user]) { rows { key { user } } } }";
    let seen = |arguments: &str| {
        let answer = gateway.ask_as(&token(&bench, arguments), query);
        assert!(answer["errors"].is_null(), "{answer}");
        let data = &answer["data"];
        let size = |list: &Value| list.as_array().unwrap().len();
        json!([
            pick(data, "jobs/totalCount holds/totalCount tasks/totalCount task/size job/attempts/0/user"),
            size(&data["groups"]),
            size(&data["usage"]["rows"])
        ])
    };
    assert_eq!(seen("--role support"), json!([[38, 11, 29, 6, "bob"], 2, 2]));
    assert_eq!(seen("--role user --user alice"), json!([[21, 5, 13, 6, null], 1, 1]));
    assert_eq!(seen("--role user --user bob"), json!([[17, 6, 16, null, "bob"], 1, 1]));
    assert_eq!(seen("--role lead --project analysis"), json!([[6, 0, 1, 6, null], 1, 1]));
    assert_eq!(seen("--role site-admin --site T2_XX_Example"), json!([[33, 9, 24, 6, "bob"], 2, 2]));
    assert_eq!(seen("--role manager"), json!([[0, 0, 0, null, null], 0, 2]));
    for blind in [
        "--role user --user alice --origin elsewhere --allow-unknown",
        "--role site-admin --site T1_Other --allow-unknown",
        "--role agent",
    ] {
        assert_eq!(seen(blind), json!([[0, 0, 0, null, null], 0, 0]), "{blind}");
    }
    for (role, query) in [
        ("manager", "{ usage(by: [task]) { total { coreSeconds } } }"),
        ("manager", "{ usage(filter: {schedulerId: \"12.0\"}) { total { coreSeconds } } }"),
        ("agent", "{ sites { name } }"),
        ("agent", "{ capacity { site } }"),
        ("support", "{ tokens { id } }"),
        ("support", "{ imports { id } }"),
        ("support", "mutation { createToken(role: admin) { id } }"),
        ("support", "mutation { revokeToken(id: \"x\") }"),
        ("support", "mutation { withdrawImport(id: \"demo\") { jobs } }"),
    ] {
        let answer = gateway.ask_as(&token(&bench, &format!("--role {role}")), query);
        assert!(answer["data"].is_null() && answer["errors"][0]["path"].is_array(), "{role} {query}: {answer}");
    }
}

#[test]
fn cursors_walk_every_list_once() {
    let (_bench, gateway) = recorded();
    for (list, fields) in [
        ("attempts(sort: [{by: wallSeconds, descending: true}],", "jobId retry"),
        ("jobs(sort: [{by: site}],", "jobId"),
        ("holds(", "code attempt { jobId }"),
        ("tasks(", "id"),
        ("tasks(order: name,", "id"),
    ] {
        let page = |first: u32, after: &Value| {
            let query = format!(
                "{{ page: {list} first: {first}, after: {after}) {{ totalCount pageInfo {{ hasNextPage endCursor }} nodes {{ {fields} }} }} }}"
            );
            gateway.ask(&query)["page"].take()
        };
        let (mut walked, mut current) = (Vec::new(), json!({ "pageInfo": { "hasNextPage": true } }));
        while current["pageInfo"]["hasNextPage"] == true {
            current = page(4, &current["pageInfo"]["endCursor"]);
            walked.extend(current["nodes"].as_array().unwrap().clone());
        }
        assert!(walked.len() > 8 && current["totalCount"] == walked.len());
        assert_eq!(Value::from(walked), page(1000, &Value::Null)["nodes"], "{list}");
    }
}

#[test]
fn every_answer_says_how_fresh_it_is() {
    let (_bench, gateway) = recorded();
    for query in ["{ me { subject } }", "{ nonsense }"] {
        let freshness = &gateway.ask_as(&gateway.admin_token, query)["extensions"]["freshness"];
        assert_eq!(
            pick(freshness, "complete sources/0/origin sources/0/live sources/0/stale"),
            json!([true, "local", false, true])
        );
        assert!(freshness["sources"][0]["asOf"].as_str().unwrap().starts_with("2026-12-31T05:2"));
    }
}

#[test]
fn costly_requests_are_refused_with_the_limit() {
    let (_bench, gateway) = recorded();
    let bomb: String = (0..30).map(|n| format!("fragment F{n} on Query {{ ...F{0} ...F{0} }} ", n + 1)).collect();
    for (query, complaint) in [
        (
            format!("{{ __schema {{ types {{ {} name {} }} }} }}", "ofType { ".repeat(20), "}".repeat(20)),
            "nested too deep. The limit is 16",
        ),
        (
            "{ tasks(first: 5000) { nodes { jobs(first: 5000) { nodes { job } } } } }".into(),
            "too complex. The limit is 300000",
        ),
        ("{ jobs(first: 5001) { totalCount } }".into(), "at most 5000"),
        ("{ jobs(after: \"x\") { totalCount } }".into(), "not an endCursor"),
        (format!("{{ jobs(filter: {}", "[".repeat(30_000)), "more than 32 deep"),
        (format!("{{ ...F0 }} {bomb} fragment F30 on Query {{ me {{ subject }} }}"), "more than 5000 fields"),
        (
            "{ usage(filter: {since: 0}, interval: minute) { total { coreSeconds } } }".into(),
            "more than 10000 intervals",
        ),
    ] {
        assert_mentions(&gateway.ask_as(&gateway.admin_token, &query)["errors"].to_string(), &[complaint]);
    }
    assert_eq!(gateway.http("POST /graphql", Some(&gateway.admin_token), "{").0, 400);
    assert_eq!(gateway.http("POST /graphql", Some(&gateway.admin_token), &" ".repeat((1 << 20) + 1)).0, 413);
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn the_console_runs_a_query_in_a_browser_without_the_internet() {
    let (_bench, gateway) = recorded();
    let shown = in_browser("console.mjs", json!({ "url": gateway.url, "token": gateway.admin_token }));
    assert_mentions(&shown, &[CRAB_TASK]);
}

#[test]
fn an_argument_whose_variable_is_unset_takes_its_default() {
    let (_bench, gateway) = recorded();
    let query = "query Q($first: Int, $filter: JobFilter, $user: [String!]) {
        tasks(first: $first, filter: $filter) { nodes { id } } jobs(filter: {user: $user}) { totalCount } }";
    let answer = gateway.ask(query);
    assert_eq!((answer["tasks"]["nodes"].as_array().unwrap().len(), &answer["jobs"]["totalCount"]), (20, &json!(38)));
}

#[test]
fn a_site_admin_does_not_see_a_jobs_holds_at_other_sites() {
    let at =
        |site, cluster, retry| Ad::removed(cluster, 60).crab("1", retry, "FAILED").text("MATCH_GLIDEIN_CMSSite", site);
    let bench = Bench::with(&[at("A", 1, 0).set("NumHolds", 1).set("LastHoldReasonCode", 13), at("B", 2, 1)]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let holds = |role| {
        gateway.ask_as(&token(&bench, role), "{ jobs { nodes { jobHolds { code } } } }")["data"]["jobs"]["nodes"].take()
    };
    assert_eq!(holds("--role support"), json!([{ "jobHolds": [{ "code": 13 }] }]));
    assert_eq!(holds("--role site-admin --site B"), json!([{ "jobHolds": [] }]));
}

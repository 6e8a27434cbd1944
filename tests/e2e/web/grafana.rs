//! What Grafana and other clients of Elasticsearch meet: `/es`, and the files of `gridscope grafana`.

use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::agent::finished;
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::*;

fn with_jobs(count: u32) -> (Bench, Gateway) {
    let bench = Bench::new();
    bench.import(&finished(0..count));
    let gateway = Gateway::start(&bench, &["serve"]);
    (bench, gateway)
}

#[test]
fn the_manuals_of_the_indexes_and_the_metrics_are_current() {
    for page in ["indexes", "metrics"] {
        let written = std::fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap();
        let current = stdout(command(binary("gridscope")).arg(page).output().unwrap());
        assert!(written == current, "run: gridscope {page} > docs/{page}.md");
    }
}

#[test]
fn save_and_test_passes_with_a_token_in_each_form_that_a_data_source_can_send() {
    let (_bench, gateway) = with_jobs(1);
    let token = &gateway.admin_token;
    let encoded = STANDARD.encode(format!("anyone:{token}"));
    for credential in [format!("Bearer {token}"), format!("Basic {encoded}"), format!("ApiKey {encoded}")] {
        let get = |path: &str| {
            Request::new(&format!("GET /es{path}"), None, "")
                .with("authorization", &credential)
                .send(&gateway.url)
                .json()
        };
        assert_eq!(get("/")["version"]["number"], "8.19.0");
        assert_eq!(get("/_cluster/health?wait_for_status=yellow")["status"], "green");
        let fields = get("/gridscope-jobs/_field_caps?fields=@timestamp")["fields"].take();
        assert_eq!(
            fields,
            json!({ "@timestamp": { "date": { "type": "date", "searchable": true, "aggregatable": true } } })
        );
        let mapping = get("/gridscope-usage/_mapping");
        assert_eq!(mapping["gridscope-usage"]["mappings"]["properties"]["claimed_cpus"]["type"], "double");
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_spoils_no_other_search() {
    let (_bench, gateway) = with_jobs(3);
    let (lucene, figure) =
        (|text: &str| json!({ "query": { "query_string": { "query": text } } }), |it| json!({ "aggs": { "1": it } }));
    let refused = [
        (lucene("user:alise~"), "fuzzy"),
        (lucene("usr:alice"), "no field [usr]; the nearest is [user]"),
        (lucene("user:(alice"), "character 12"),
        (lucene("exit_code:none"), "is a number"),
        (lucene(&"(".repeat(5000)), "12 deep"),
        (lucene(&"user:/a.*/ ".repeat(33)), "32 patterns"),
        (json!({ "query": { "terms": { "user": { "index": "other", "id": "1", "path": "p" } } } }), "lookup"),
        (json!({ "query": { "script": { "script": "true" } } }), "[script]"),
        (json!({ "post_filter": { "match_all": {} } }), "[post_filter]"),
        (json!({ "runtime_mappings": { "a": { "type": "long" } } }), "[runtime_mappings]"),
        (json!({ "size": 10_001 }), "search_after"),
        (figure(json!({ "global": {} })), "[global]"),
        (figure(json!({ "top_metrics": { "metrics": [] } })), "[top_metrics]"),
        (figure(json!({ "sum": { "field": "cpus", "script": "_value * 2" } })), "[script]"),
        (figure(json!({ "terms": { "field": "user", "include": "a.*" } })), "[include]"),
        (figure(json!({ "percentiles": { "field": "cpus", "percents": ["99.9"] } })), "99.9"),
        (
            figure(
                json!({ "date_histogram": { "field": "@timestamp", "fixed_interval": "1s", "extended_bounds": { "min": 0, "max": 1e12 } } }),
            ),
            "65535 buckets",
        ),
    ];
    let searches = refused.iter().map(|(search, _)| search).chain([&Value::Null]);
    let lines: String =
        searches.map(|it| format!("{{}}\n{}\n", it.as_object().map_or(json!({}), |_| it.clone()))).collect();
    let answer = Request::new("POST /es/gridscope-jobs/_msearch", Some(&gateway.admin_token), lines).send(&gateway.url);
    assert_eq!(answer.status, 200);
    for (place, (_, words)) in refused.iter().enumerate() {
        assert_mentions(answer.json()["responses"][place]["error"]["reason"].as_str().unwrap(), &[words]);
    }
    assert_eq!(answer.json()["responses"][refused.len()]["hits"]["total"]["value"], 3);

    for (line, status, words) in [
        ("POST /es/gridscope-*/_search", 400, "would count twice"),
        ("POST /es/gridscope-state/_search", 404, "no such index"),
        ("POST /es/_query", 400, "read only"),
        ("POST /es/_bulk", 400, "read only"),
        ("DELETE /es/gridscope-jobs", 400, "read only"),
        ("POST /es/gridscope-jobs/_search?scroll=1m", 400, "[scroll]"),
    ] {
        let answer = Request::new(line, Some(&gateway.admin_token), "").send(&gateway.url);
        assert_eq!((answer.status, &answer.json()["status"]), (status, &json!(status)), "{line}");
        assert_mentions(answer.json()["error"]["root_cause"][0]["reason"].as_str().unwrap(), &[words]);
    }
}

#[test]
fn many_large_searches_in_one_request_are_answered_only_up_to_a_limit() {
    let (_bench, gateway) = with_jobs(2000);
    let lines = "{}\n{\"size\":10000}\n".repeat(50);
    let answer =
        Request::new("POST /es/gridscope-jobs/_msearch", Some(&gateway.admin_token), lines).send(&gateway.url).json();
    assert_eq!(answer["responses"][0]["hits"]["hits"].as_array().unwrap().len(), 2000);
    assert_mentions(&answer["responses"][49]["error"].to_string(), &["more than 1000000 values"]);
}

#[test]
#[ignore = "needs Elasticsearch's Python client: run tests/run --all"]
fn the_official_python_client_searches_and_pages_past_ten_thousand() {
    let (_bench, gateway) = with_jobs(10_500);
    let script = r#"
import json, sys
from elasticsearch import BadRequestError, Elasticsearch
client, seen, after = Elasticsearch(sys.argv[1], bearer_auth=sys.argv[2]), [], None
while hits := client.search(index="gridscope-jobs", size=4000, sort=["@timestamp", "_doc"], search_after=after)["hits"]["hits"]:
    seen += [hit["_source"]["scheduler_id"] for hit in hits]
    after = hits[-1]["sort"]
wall = client.search(index="gridscope-jobs", q="user:alice", aggs={"wall": {"sum": {"field": "wall_seconds"}}})
many = client.msearch(index="gridscope-holds", searches=[{}, {}, {"index": "gridscope-attempts"}, {}])["responses"]
try:
    client.search(index="gridscope-jobs", query={"fuzzy": {"user": "alise"}})
except BadRequestError as error:
    refusal = error.error
print(json.dumps([client.ping(), len(seen), len(set(seen)), client.count(index="gridscope-jobs")["count"],
    wall["aggregations"]["wall"]["value"], [it["hits"]["total"]["value"] for it in many], refusal]))
"#;
    let mut python = command(std::env::var("GRIDSCOPE_TEST_PYTHON").unwrap());
    let printed =
        stdout(python.args(["-c", script, &format!("{}/es", gateway.url), &gateway.admin_token]).output().unwrap());
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap(),
        json!([true, 10_500, 10_500, 10_500, 630_000.0, [0, 10_500], "unsupported_operation_exception"])
    );
}

#[test]
fn the_provisioning_files_pass_on_each_viewers_login_or_hold_a_token_that_only_reads() {
    let (bench, gateway) = with_jobs(2);
    let (folder, sources) = (bench.path("out"), bench.path("out/provisioning/datasources/gridscope.yaml"));
    let write = |options: &[&str]| {
        let output = bench.try_run(&[&["grafana", &folder], options].concat());
        assert!(output.status.success(), "{}", text(&output.stderr));
        let mode = std::fs::metadata(&sources).unwrap().permissions().mode() & 0o777;
        (text(&output.stderr), std::fs::read_to_string(&sources).unwrap(), mode)
    };
    let (said, file, mode) = write(&[]);
    assert_mentions(&said, &["Wrote 7 dashboards", "Each viewer sees only"]);
    assert_mentions(&file, &["oauthPassThru: true", &format!("url: \"{}/es\"", gateway.url)]);
    assert_eq!((mode, bench.json(&["token", "--list"])), (0o644, json!([])));
    for dashboard in std::fs::read_dir(bench.path("out/dashboards")).unwrap() {
        let json = std::fs::read_to_string(dashboard.unwrap().path()).unwrap();
        assert!(json.contains(&gateway.url) && !json.contains("__GRIDSCOPE"));
    }

    let (said, file, mode) = write(&["--role", "site-admin", "--site", "local"]);
    assert_mentions(&said, &["Anyone who can sign in to that Grafana can see", "every job at or reported by local"]);
    let token = file.split("\"Bearer ").nth(1).unwrap().split('"').next().unwrap();
    assert!(mode == 0o600 && !said.contains(token) && !file.contains("oauthPassThru"));
    assert_eq!(gateway.search_as(token, "jobs", &json!({}))["hits"]["total"]["value"], 2);
    let post = "mutation { postNotice(notice: {site: \"local\", kind: downtime, text: \"t\"}) { id } }";
    assert!(gateway.ask_as(token, post)["errors"].is_array());
    let usual = bench.run(&["token", "--role", "site-admin", "--site", "local"]);
    assert!(gateway.ask_as(usual.trim(), post)["errors"].is_null());
    let admins = bench.run(&["token", "--role", "admin", "--read-only"]);
    assert!(gateway.ask_as(admins.trim(), "mutation { createToken(role: admin) { token } }")["errors"].is_array());
}

#[test]
fn sums_of_much_usage_equal_the_sums_of_its_documents() {
    let bench = Bench::embedded();
    let row = |id: i64| {
        let state = if id % 7 == 0 { "FAILED" } else { "COMPLETED" };
        format!(
            "{id}|u{}|p{}|{state}|{}|{}|cpu=2,gres/gpu={}\n",
            id % 5,
            id % 3,
            1_700_000_000 + 9 * id,
            id % 9000,
            id % 5 / 4
        )
    };
    bench.import(&format!(
        "JobID|User|Account|State|Start|ElapsedRaw|AllocTRES\n{}",
        String::from_iter((1..60_000).map(row))
    ));
    bench.run(&["check"]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let period = json!({ "range": { "@timestamp": { "gte": 1_700_001_000_000_i64, "lte": 1_700_530_000_000_i64 } } });
    // A search with a hit needs the documents themselves.
    let search = |size: u32, lucene: &str, aggs: &Value| {
        let query = json!({ "bool": { "filter": [period, { "query_string": { "query": lucene } }] } });
        let mut response = gateway.search("usage", &json!({ "size": size, "query": query, "aggs": aggs }));
        let mut figures = response["aggregations"].take().to_string();
        figures = regex::Regex::new(r#""doc_count":\d+"#).unwrap().replace_all(&figures, "").into_owned();
        (response["hits"]["total"]["relation"].take(), figures)
    };
    let sum = |field: &str| json!({ "sum": { "field": field } });
    let by_day = |aggs: Value| json!({ "1": { "date_histogram": { "field": "@timestamp", "calendar_interval": "1d", "time_zone": "Asia/Kolkata" }, "aggs": aggs } });
    let by_user =
        |aggs: Value| json!({ "1": { "terms": { "field": "user", "order": { "2": "desc" } }, "aggs": aggs } });
    for (lucene, aggs, relation) in [
        ("(site:* OR *:*)", by_day(json!({ "2": sum("core_hours"), "3": sum("wasted_core_hours") })), "gte"),
        (
            "NOT project:p1",
            by_user(json!({ "2": sum("core_hours"), "3": { "cardinality": { "field": "project" } } })),
            "gte",
        ),
        ("gpu_hours:>0", by_user(json!({ "2": sum("gpu_hours") })), "gte"),
        ("gpu_hours:>0", by_user(json!({ "2": sum("core_hours") })), "eq"),
        ("*", by_day(json!({ "2": { "max": { "field": "core_hours" } } })), "eq"),
        ("*", by_day(json!({})), "eq"),
    ] {
        let (_, expected) = search(1, lucene, &aggs);
        assert!(expected.contains("buckets\":[{"), "{expected}");
        assert_eq!(search(0, lucene, &aggs), (json!(relation), expected), "{lucene} {aggs}");
    }
}

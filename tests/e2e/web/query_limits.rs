//! Queries have a deadline, and stop when their client leaves.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use crate::support::ad::T;
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::*;

fn bench_of_tasks(count: i64) -> Bench {
    let bench = Bench::embedded();
    let rows = String::from_iter((1..=count).map(|id| format!("{id}|u{}|COMPLETED|{}|60|1\n", id % 50, T + id)));
    bench.import(&format!("JobID|User|State|Start|ElapsedRaw|NCPUS\n{rows}"));
    bench
}

/// Hundreds of different searches, each of which sorts nearly every job.
fn slow_query(number: i64) -> String {
    let time = |alias: i64| jiff::Timestamp::from_second(T - 1000 * number - alias).unwrap();
    let field = |alias| {
        format!(r#"a{alias}: jobs(first: 1, skip: 24000, filter: {{ since: "{}" }}) {{ totalCount }}"#, time(alias))
    };
    format!("{{ {} }}", String::from_iter((0..200).map(field)))
}

fn cpu_ticks(gateway: &Gateway) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", gateway.process.id())).unwrap();
    stat.rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn a_slow_query_is_stopped_at_the_time_out_or_when_its_client_leaves_and_a_search_makes_few_groups() {
    let bench = bench_of_tasks(25_000);
    bench.write("data/gridscope.toml", "[server]\nquery_timeout_seconds = 1\n");
    let gateway = Gateway::start(&bench, &["serve"]);
    let answer = gateway.ask_as(&gateway.admin_token, &slow_query(0));
    assert_mentions(&answer["errors"][0]["message"].to_string(), &["the query was stopped after 1 second"]);
    assert_mentions(&gateway.http("GET /metrics", None, "").1, &["gridscope_stopped_queries_total 1"]);
    drop(gateway);

    bench.write("data/gridscope.toml", "[server]\nquery_timeout_seconds = 3600\n");
    let gateway = Gateway::start(&bench, &["serve"]);
    let idle = cpu_ticks(&gateway);
    let send = |number| {
        let body = json!({ "query": slow_query(number) }).to_string();
        let mut stream = TcpStream::connect(gateway.url.trim_start_matches("http://")).unwrap();
        stream.write_all(&Request::new("POST /graphql", Some(&gateway.admin_token), body).to_bytes()).unwrap();
        stream
    };
    let clients = Vec::from_iter((0..12).map(send));
    eventually(|| (cpu_ticks(&gateway) > idle + 30).then_some(()).ok_or_else(|| "it does no work".into()));
    drop(clients);
    // The twelve took all of this caller's turns, so this one is answered only once they are over.
    gateway.http("GET /es/gridscope-jobs/_count", Some(&gateway.admin_token), "");
    assert!(
        gateway.http("GET /metrics", None, "").1.contains("gridscope_query_seconds_count 1\n"),
        "they ran to their end"
    );

    let hits = gateway.ask(r#"{ some: search(text: "2499") { kind name } }"#);
    let tasks = Vec::from_iter(hits["some"].as_array().unwrap().iter().filter(|hit| hit["kind"] == "task"));
    assert_eq!((tasks.len(), &tasks[0]["name"], &tasks[1]["name"]), (5, &json!("2499"), &json!("24999")));
}

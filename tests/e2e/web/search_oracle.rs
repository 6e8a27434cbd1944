//! The same searches go to `/es` on each engine, and straight to OpenSearch holding the same jobs.

mod generator;
mod likeness;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gridscope_store::indexes::Index;
use serde_json::{Value, json};

use self::generator::Generator;
use crate::support::cluster::Indexes;
use crate::support::gateway::Gateway;
use crate::support::*;

const DAY_MILLIS: i64 = 86_400_000;

struct Trio {
    embedded: Gateway,
    on_cluster: Gateway,
    indexes: Arc<Indexes>,
    benches: [Bench; 2],
}

impl Trio {
    fn start(fill: impl Fn(&Bench)) -> Trio {
        let (bench, indexes) = (Bench::embedded(), Arc::new(Indexes::new()));
        fill(&bench);
        bench.run(&["migrate", "--to", &indexes.address()]);
        let is_old_store = |path: &std::path::PathBuf| path.ends_with("store.sqlite");
        std::fs::rename(bench.stored_files().into_iter().find(is_old_store).unwrap(), bench.path("data/store.sqlite"))
            .unwrap();
        let embedded = Gateway::start(&bench, &["serve", "--store", "embedded"]);
        let other = Bench::on(&indexes);
        let on_cluster = Gateway::start(&other, &["serve"]);
        for gateway in [&embedded, &on_cluster] {
            eventually_equal(|| gateway.ask("{ freshness { complete } }")["freshness"]["complete"].take(), json!(true));
        }
        Trio { embedded, on_cluster, indexes, benches: [bench, other] }
    }

    fn direct(&self, index: &str, search: &Value) -> Value {
        self.indexes.ask(&format!("POST /PREFIX-{index}/_search"), search)
    }

    fn try_compare(&self, gateway: &Gateway, index: &str, search: &Value) -> Result<Value, String> {
        let ours = gateway.search(index, search);
        let against = |compression| {
            likeness::compare(search, &ours, &self.direct(index, &likeness::for_oracle(search, compression)))
        };
        // OpenSearch's usual percentiles can be the ones that are off. Finer ones take too much memory to ask for always.
        let verdict = against(100).or_else(|_| against(1000));
        verdict.map(|()| ours).map_err(|it| format!("{it}\n  of {index} {search}"))
    }

    /// The gateway's answer, if it agrees with OpenSearch's.
    fn compare(&self, gateway: &Gateway, index: &str, search: &Value) -> Result<Value, String> {
        loop {
            let result = self.try_compare(gateway, index, search);
            // The cluster gets the documents of an hour some seconds after that has ended.
            if result.is_ok() || jiff::Timestamp::now().as_second() % 3600 > 60 {
                return result;
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// The commonest task and site among the attempts that match.
    fn variables(&self, query: &str) -> Value {
        let commonest = |field: &str, query: &str| {
            let terms = json!({ "terms": { "field": field, "missing": "none" } });
            let search = json!({ "query": { "query_string": { "query": query } }, "aggs": { "a": terms } });
            self.direct("attempts", &search)["aggregations"]["a"]["buckets"][0]["key"].take()
        };
        let id = commonest("task_id", query);
        json!({ "task": [commonest("task", &format!("task_id:{id}"))], "task_id": [id], "site": [commonest("site", query)] })
    }

    /// Each view is a query that picks the variables, and a range in days. `shown` learns which requests find something.
    fn check_panels(&self, views: &[(&str, i64)], shown: &mut BTreeMap<String, bool>) -> Vec<String> {
        let bench = &self.benches[0];
        bench.run(&["grafana", &bench.path("grafana")]);
        let (now, mut problems) = (jiff::Timestamp::now().as_millisecond(), Vec::new());
        for (number, (query, days)) in views.iter().enumerate() {
            let given = json!({ "from": now - days * DAY_MILLIS, "to": now, "variables": self.variables(query) });
            let mut script = command("node");
            script.arg(repository().join("dashboards/grafana/tests/requests.mjs"));
            let printed = stdout(script.args([bench.path("grafana/dashboards"), given.to_string()]).output().unwrap());
            for request in serde_json::from_str::<Vec<Value>>(&printed).unwrap() {
                let name = request["name"].as_str().unwrap();
                let index = request["header"]["index"].as_str().unwrap().strip_prefix("gridscope-").unwrap();
                let is_shown = shown.entry(name.into()).or_default();
                for gateway in [&self.embedded, &self.on_cluster].into_iter().take(if number == 0 { 2 } else { 1 }) {
                    match self.compare(gateway, index, &request["body"]) {
                        Ok(answer) => *is_shown |= likeness::shows_something(&answer),
                        Err(problem) => problems.push(format!("{name}: {problem}")),
                    }
                }
            }
        }
        problems
    }

    fn check_generated(&self, count: usize) -> Vec<String> {
        let seed: u64 = std::env::var("GRIDSCOPE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let sample = |index: &'static str| {
            let random = json!({ "function_score": { "random_score": { "seed": seed, "field": "_seq_no" } } });
            let documents =
                pick(&self.direct(index, &json!({ "size": 200, "query": random }))["hits"]["hits"], "_source");
            let mapping = self.embedded.http(
                &format!("GET /es/gridscope-{index}/_mapping"),
                Some(&self.embedded.admin_token),
                "",
            );
            let mut mapping: Value = serde_json::from_str(&mapping.1).unwrap();
            let fields = mapping[format!("gridscope-{index}")]["mappings"]["properties"].take();
            (index, Generator::new(seed << 8 | u64::from(index.as_bytes()[0]), fields, documents))
        };
        let mut generators = ["attempts", "jobs", "holds", "usage", "capacity"].map(sample);
        let (mut problems, mut answered) = (Vec::new(), 0);
        for number in 0..count {
            let (index, generator) = &mut generators[[0, 1, 0, 2, 3, 0, 4][number % 7]];
            let gateway = if number % 4 == 0 { &self.on_cluster } else { &self.embedded };
            match self.compare(gateway, index, &generator.search()) {
                Ok(answer) => answered += usize::from(likeness::shows_something(&answer)),
                Err(problem) => problems.push(problem),
            }
        }
        println!("{answered} of {count} generated searches found something");
        problems.extend((answered < count / 2).then(|| format!("only {answered} searches found something")));
        problems
    }
}

fn made_up_readings() -> String {
    let (first, mut random, mut all) =
        (jiff::Timestamp::now().as_second() - 3 * 3600, fastrand::Rng::with_seed(1), String::new());
    for host in ["n1", "n2"] {
        let gpus = [0, 1].map(|gpu| format!("{host},type=accelerator,type-id={gpu}"));
        let of_gpus =
            gpus.iter().flat_map(|tags| Index::Gpus.metrics().iter().map(move |metric| (metric, tags.as_str())));
        for (metric, tags) in Index::Nodes.metrics().iter().map(|metric| (metric, host)).chain(of_gpus) {
            all += &node::lines(metric, tags, first, (0..90).map(|_| f64::from(random.u8(..100))));
        }
    }
    all
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --all"]
fn every_panel_and_generated_searches_get_opensearchs_answers() {
    let count = std::env::var("GRIDSCOPE_TEST_SEARCHES").map_or(400, |count| count.parse().unwrap());
    let mut shown = BTreeMap::new();
    let simulated = Trio::start(|bench| drop(Gateway::demo(bench, &["--scale", "0.05"])));
    let views = [("failed:1", 30), ("state:running AND gpus:0", 1), ("state:held", 7), ("gpus:1 AND succeeded:1", 14)];
    let mut problems = [simulated.check_panels(&views, &mut shown), simulated.check_generated(count)].concat();
    drop(simulated);

    let recorded = Trio::start(|bench| {
        bench.run(&["import", &capture("23.9.6", "spool")]);
        let gateway = Gateway::start(bench, &["serve"]);
        agent::Site::of(bench, "local", &gateway.url).send_lines(&made_up_readings(), "");
        let pilot = Ad::completed(4, 7200, 0).text("RoutedBy", "htcondor-ce").text("RoutedFromJobId", "1.0");
        bench.import(&ad::history(&[pilot]));
        let task = [Ad::completed(1, 60, 1).crab("1", 0, "COOLOFF"), Ad::removed(2, 60).crab("2", 0, "NOT RUN")];
        bench.import(&ad::history(&[&task[..], &[Ad::idle(3).crab("3", 0, "NOT RUN")]].concat()));
        bench.import(&ad::history(&[Ad::completed(5, 60, 0).crab("4", 0, "TRANSFERRING")]));
    });
    problems
        .extend(recorded.check_panels(&[("state:retrying", 30), ("role:pilot", 3650), ("site:local", 1)], &mut shown));
    assert!(shown.len() > 90, "{shown:?}");
    problems.extend(shown.iter().filter(|(_, is_shown)| !**is_shown).map(|(name, _)| format!("{name} is empty")));
    assert!(problems.is_empty(), "{} problems:\n{}", problems.len(), problems[..problems.len().min(25)].join("\n"));
}

//! The fields behind the dashboards, on made-up jobs whose figures can be worked out by hand.

use serde_json::{Value, json};

use crate::support::ad::T;
use crate::support::gateway::Gateway;
use crate::support::*;

fn serve(ads: &[Ad]) -> (Bench, Gateway) {
    let bench = Bench::with(ads);
    let gateway = Gateway::start(&bench, &["serve"]);
    (bench, gateway)
}

#[test]
fn a_failure_counts_for_its_site_while_the_job_waits_for_its_retry() {
    let (_bench, gateway) = serve(&[Ad::completed(1, 90, 8021).crab("1", 0, "COOLOFF")]);
    let answer = gateway.ask(&format!(
        "{{ board {{ health(since: {T}) {{ failed }} }} attempts(filter: {{endedSince: {T}}}) {{ nodes {{ state }} }} }}"
    ));
    assert_eq!(pick(&answer, "board/0/health/failed attempts/nodes/0/state"), json!([1, "retrying"]));
}

#[test]
fn each_bin_of_a_histogram_is_a_filter_for_just_its_jobs() {
    let job = |n: u32| {
        Ad::completed(n, if n == 0 { 900_000 } else { 1000 + 37 * i64::from(n) }, 0).set("RemoteUserCpu", 570 + n)
    };
    let (_bench, gateway) = serve(&(0..300).map(job).collect::<Vec<_>>());
    for measure in ["wallSeconds", "cpuEfficiency", "cpus"] {
        let bins = gateway.ask(&format!("{{ histogram(of: {measure}) {{ min max count }} }}"))["histogram"].take();
        let bins = bins.as_array().unwrap();
        assert!(
            bins.len() <= 31 && bins.iter().map(|bin| bin["count"].as_u64().unwrap()).sum::<u64>() == 300,
            "{bins:?}"
        );
        for bin in bins {
            let query = format!(
                "{{ jobs(filter: {{{measure}: {{min: {}, max: {}}}}}) {{ totalCount }} }}",
                bin["min"], bin["max"]
            );
            assert_eq!(gateway.ask(&query)["jobs"]["totalCount"], bin["count"], "{measure} {bin}");
        }
    }
}

#[test]
fn delivered_work_follows_the_score_of_its_time_and_says_how_much_has_data() {
    // Four cores for ten hours, of which the first two have the older score.
    let (bench, gateway) = serve(&[Ad::completed(1, 36_000, 0).set("RequestCpus", 4).set("RemoteUserCpu", 36_000)]);
    let (start, hour) = (T + 10, 3600);
    let describe = |arguments: &str| {
        gateway.ask_as(&gateway.admin_token, &format!("mutation {{ describeSite(site: \"local\", {arguments}) }}"))
    };
    describe(&format!(
        "pledges: [{{since: {}, hs23PerCore: 20, pledgedHs23: 100}}, {{since: {start}, hs23PerCore: 10, pledgedHs23: 50}}]",
        start + 2 * hour
    ));
    let answer = gateway.ask(&format!(
        "{{ deliveries(since: {}, until: {1}, interval: quarter) {{ deliveredHs23Hours pledgedHs23Hours coverage {{ share }} }}
            usage(filter: {{since: {start}, until: {1}}}) {{ coverage {{ share partial }} total {{ idleCoreSeconds }} }} }}",
        start - hour,
        start + 20 * hour
    ));
    assert_eq!(
        pick(&answer["deliveries"], "deliveredHs23Hours pledgedHs23Hours coverage/share"),
        json!([[720.0, 1900.0, 0.5]])
    );
    assert_eq!(
        pick(&answer["usage"], "coverage/share coverage/partial total/idleCoreSeconds"),
        json!([0.5, ["local"], 108_000.0])
    );
    let query = format!("{{ deliveries(since: {start}, until: {}, interval: quarter) {{ site }} }}", start + hour);
    for (role, sites) in [
        ("manager", 1),
        ("site-admin --site local", 1),
        ("site-admin --site other --allow-unknown", 0),
        ("user --user bob", 0),
    ] {
        let command = format!("token --role {role}");
        let token = bench.run(&command.split(' ').collect::<Vec<_>>());
        assert_eq!(
            gateway.ask_as(token.trim(), &query)["data"]["deliveries"].as_array().unwrap().len(),
            sites,
            "{role}"
        );
    }
    let timeline =
        |since: i64, until: i64| gateway.ask(&format!("{{ timeline(since: {since}, until: {until}) {{ running }} }}"));
    assert_eq!(
        timeline(start - 1000 * hour, start + hour)["timeline"].as_array().unwrap().last(),
        Some(&json!({ "running": 1 }))
    );
    assert!(timeline(start - 1000 * hour, start + hour)["timeline"].as_array().unwrap().len() <= 3);
    assert_eq!(timeline(4_000_000_000, 4_000_001_000)["timeline"], json!([]));
    for bad in ["links: [{label: \"x\", url: \"javascript:alert(1)\"}]", "pledges: [{since: 0, hs23PerCore: -1}]"] {
        assert_ne!(describe(bad)["errors"], Value::Null, "{bad}");
    }
}

#[test]
fn a_task_has_an_estimate_only_while_it_runs_and_enough_of_it_has_finished() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = agent::Site::of(&bench, "a", &gateway.url);
    let now = jsonwebtoken::get_current_timestamp() as i64;
    let named = |ad: Ad| ad.text("JobBatchName", "fit");
    let running = Ad::running(1).set("JobCurrentStartDate", now - 1000).set("EnteredCurrentStatus", now - 1000);
    site.append("job_queue.log", &named(running).logged());
    let estimate = |done: std::ops::Range<u32>| {
        site.append(
            "history",
            &ad::history(&done.map(|cluster| named(Ad::completed(cluster, 5000, 0))).collect::<Vec<_>>()),
        );
        stdout(site.once(&[]));
        gateway.ask("{ task(name: \"fit\") { estimate { at } } }")["task"]["estimate"]["at"].take()
    };
    assert_eq!(estimate(10..14), Value::Null);
    assert_eq!(estimate(14..15), jiff::Timestamp::from_second(now + 4000).unwrap().to_string());
}

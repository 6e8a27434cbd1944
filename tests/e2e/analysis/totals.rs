//! Totals add up, by time and by group, in GraphQL, `/es` and reports.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::ad::T;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::{ad, *};

const HOUR: i64 = 3600;
/// A whole hour, at which the generated jobs begin.
const FIRST: i64 = T / HOUR * HOUR;
const HOURS: i64 = 72;
const SITES: [&str; 2] = ["north", "south"];

fn iso(at: i64) -> String {
    jiff::Timestamp::from_second(at).unwrap().to_string()
}

fn within(range: &Range<i64>) -> String {
    format!("since: {:?}, until: {:?}", iso(range.start), iso(range.end))
}

fn ran(cluster: u32, span: Range<i64>, exit_code: i64) -> Ad {
    let ad = Ad::completed(cluster, span.end - span.start, exit_code).submitted(span.start - 10);
    ad.set("JobCurrentStartDate", span.start).set("CompletionDate", span.end).set("EnteredCurrentStatus", span.end)
}

fn as_pilot(ad: Ad) -> Ad {
    ad.text("Owner", "pilot").text("RoutedBy", "htcondor-ce").text("RoutedFromJobId", "1.0")
}

fn at_site(ad: Ad, site: &str) -> Ad {
    ad.text("MATCH_GLIDEIN_CMSSite", site)
}

fn import(bench: &Bench, origin: &str, ads: &[Ad]) {
    bench.run(&["import", &bench.write(origin, ad::history(ads)), "--origin", origin]);
}

fn core_seconds(gateway: &Gateway, filter: &str) -> f64 {
    let answer = gateway.ask(&format!("{{ usage(filter: {{ {filter} }}) {{ total {{ coreSeconds }} }} }}"));
    answer["usage"]["total"]["coreSeconds"].as_f64().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Pilot,
    Payload,
    /// Submitted to the site's own scheduler.
    Ordinary,
}

struct Job {
    level: Level,
    site: &'static str,
    vo: &'static str,
    user: &'static str,
    span: Range<i64>,
    cpus: i64,
    has_failed: bool,
}

impl Job {
    fn generate(random: &mut Rng) -> Job {
        let level = [Level::Pilot, Level::Payload, Level::Ordinary][random.usize(..3)];
        // Some begin and end on the hour.
        let grain = [1, HOUR][random.usize(..2)];
        let start = FIRST + random.i64(0..(HOURS - 12) * HOUR) / grain * grain;
        let longest = if level == Level::Pilot { 12 * HOUR } else { 3 * HOUR };
        Job {
            level,
            site: SITES[random.usize(..2)],
            vo: ["cms", "atlas"][random.usize(..2)],
            user: if level == Level::Pilot { "pilot" } else { ["alice", "bob"][random.usize(..2)] },
            span: start..start + (random.i64(1..longest) / grain).max(1) * grain,
            cpus: random.i64(1..9),
            has_failed: random.u8(..4) == 0,
        }
    }

    fn origin(&self) -> &'static str {
        if self.level == Level::Payload { "submit" } else { self.site }
    }

    fn ad(&self, cluster: u32) -> Ad {
        let ad = ran(cluster, self.span.clone(), self.has_failed.into()).set("RequestCpus", self.cpus);
        let ad = ad.text("Owner", self.user).text("x509UserProxyVOName", self.vo);
        match self.level {
            Level::Pilot => as_pilot(ad),
            Level::Payload => at_site(ad, self.site),
            Level::Ordinary => ad,
        }
    }
}

fn overlap(one: &Range<i64>, other: &Range<i64>) -> i64 {
    (one.end.min(other.end) - one.start.max(other.start)).max(0)
}

/// The rule, hour by hour, with no store.
fn expected(jobs: &[Job], range: &Range<i64>, picks: impl Fn(&Job) -> bool) -> f64 {
    let mut sum = 0;
    for hour in (0..HOURS).map(|number| FIRST + number * HOUR).map(|start| start..start + HOUR) {
        let payloads = jobs.iter().filter(|job| job.level == Level::Payload && overlap(&job.span, &hour) > 0);
        let covered = BTreeSet::from_iter(payloads.map(|job| (job.site, job.vo)));
        let part = hour.start.max(range.start)..hour.end.min(range.end);
        let counts = |job: &&Job| picks(job) && !(job.level == Level::Pilot && covered.contains(&(job.site, job.vo)));
        sum += jobs.iter().filter(counts).map(|job| job.cpus * overlap(&job.span, &part)).sum::<i64>();
    }
    sum as f64
}

fn sum(rows: &Value, key: &str) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).sum()
}

fn sums_in_es(gateway: &Gateway, range: &Range<i64>, query: &str) -> [f64; 2] {
    let time = json!({ "range": { "@timestamp": { "gte": iso(range.start), "lt": iso(range.end) } } });
    let query = json!({ "bool": { "filter": [time, { "query_string": { "query": query } }] } });
    let aggs =
        json!({ "used": { "sum": { "field": "core_hours" } }, "wasted": { "sum": { "field": "wasted_core_hours" } } });
    let answer = gateway.search("usage", &json!({ "size": 0, "query": query, "aggs": aggs }));
    ["used", "wasted"].map(|name| (answer["aggregations"][name]["value"].as_f64().unwrap() * 3600.0).round())
}

/// The core-hours in each of the period report's tables that has them.
fn sums_in_report(gateway: &Gateway, range: &Range<i64>) -> Vec<f64> {
    let query = format!(
        "{{ periodReport(filter: {{ {} }}) {{ sections {{ tables {{ columns {{ label numbers }} }} }} }} }}",
        within(range)
    );
    let report = gateway.ask(&query);
    let tables = report["periodReport"]["sections"].as_array().unwrap().iter();
    let sum_of = |table: &Value| {
        let column = table["columns"].as_array()?.iter().find(|column| column["label"] == "Core-hours")?;
        let hours = column["numbers"].as_array()?.iter().map(|hours| hours.as_f64().unwrap());
        Some((hours.sum::<f64>() * 3600.0).round())
    };
    tables.flat_map(|section| section["tables"].as_array().unwrap()).filter_map(sum_of).collect()
}

#[test]
fn a_total_is_the_sum_of_its_parts_by_time_and_by_group_wherever_it_is_asked_for() {
    let first_seed = std::env::var("GRIDSCOPE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first_seed..first_seed + 3 {
        let (bench, mut random) = (Bench::new(), Rng::with_seed(seed));
        let jobs = Vec::from_iter((0..90).map(|_| Job::generate(&mut random)));
        for origin in ["submit", SITES[0], SITES[1]] {
            let theirs = (1..).zip(&jobs).filter(|(_, job)| job.origin() == origin);
            import(&bench, origin, &Vec::from_iter(theirs.map(|(cluster, job)| job.ad(cluster))));
        }
        let gateway = Gateway::start(&bench, &["serve"]);
        for grain in [1, HOUR, 1, HOUR] {
            let mut times = [(); 3].map(|()| FIRST + random.i64(0..HOURS * HOUR) / grain * grain);
            times.sort_unstable();
            let (range, parts) = (times[0]..times[2] + grain, [times[0]..times[1], times[1]..times[2] + grain]);
            let (total, context) = (expected(&jobs, &range, |_| true), format!("seed {seed}, {range:?}"));
            assert_eq!(core_seconds(&gateway, &within(&range)), total, "{context}");
            assert_eq!(parts.iter().map(|part| core_seconds(&gateway, &within(part))).sum::<f64>(), total, "{context}");
            for split in ["by: [user]", "by: [site, vo], interval: day", "by: [origin, state], interval: hour"] {
                let query =
                    format!("{{ usage({split}, filter: {{ {} }}) {{ rows {{ coreSeconds }} }} }}", within(&range));
                assert_eq!(sum(&gateway.ask(&query)["usage"]["rows"], "coreSeconds"), total, "{context}, {split}");
            }
            for user in ["alice", "pilot"] {
                let filtered = core_seconds(&gateway, &format!("{}, user: {user:?}", within(&range)));
                assert_eq!(filtered, expected(&jobs, &range, |job| job.user == user), "{context}, {user}");
            }
            let pilots = jobs.iter().filter(|job| job.level == Level::Pilot);
            let pilots = pilots.map(|job| job.cpus * overlap(&job.span, &range)).sum::<i64>() as f64;
            assert_eq!(core_seconds(&gateway, &format!("{}, pilot: true", within(&range))), pilots, "{context}");
            let in_report = sums_in_report(&gateway, &range);
            assert!(!in_report.is_empty() && in_report.iter().all(|sum| *sum == total), "{context}: {in_report:?}");
            if grain == HOUR {
                let wasted = expected(&jobs, &range, |job| job.has_failed);
                assert_eq!(sums_in_es(&gateway, &range, "*"), [total, wasted], "{context}");
                assert_eq!(sums_in_es(&gateway, &range, "role:pilot")[0], pilots, "{context}");
            }
        }
    }
}

#[test]
fn one_pilot_in_december_leaves_its_sites_january_alone() {
    let (bench, december) = (Bench::new(), FIRST + 200 * 24 * HOUR);
    import(&bench, "submit", &[at_site(ran(1, FIRST..FIRST + 10 * HOUR, 0), "north")]);
    import(&bench, "north", &[as_pilot(ran(2, december..december + HOUR, 0))]);
    let user = bench.token("user --user pilot --origin north");
    let gateway = Gateway::start(&bench, &["serve"]);
    assert_eq!(core_seconds(&gateway, r#"site: "north""#), 11.0 * 3600.0);

    // What counts does not depend on who asks, although this account cannot see the payload.
    import(&bench, "submit", &[at_site(ran(3, december + 60..december + 120, 0), "north")]);
    assert_eq!(core_seconds(&gateway, ""), 10.0 * 3600.0 + 60.0);
    let own = gateway.ask_as(&user, "{ usage { total { coreSeconds } } }");
    assert_eq!(own["data"]["usage"]["total"]["coreSeconds"], 0.0);
}

fn running_since(cluster: u32, start: i64) -> Ad {
    Ad::running(cluster).submitted(start - 10).set("JobCurrentStartDate", start).set("EnteredCurrentStatus", start)
}

#[test]
fn running_counts_and_health_count_payloads_and_not_their_pilots() {
    let (bench, now) = (Bench::new(), jiff::Timestamp::now().as_second());
    let gateway = Gateway::start(&bench, &["serve"]);
    let [site, submit] = ["north", "submit"].map(|origin| Site::of(&bench, origin, &gateway.url));
    let earlier = now - 9000..now - 5400;
    site.append("job_queue.log", &as_pilot(running_since(900, now - 3600)).logged());
    site.append("history", &ad::history(&Vec::from_iter((1000..1030).map(|id| as_pilot(ran(id, earlier.clone(), 0))))));
    stdout(site.once(&[]));
    let look = || {
        let (since, until) = (iso(now - 86_400), iso(now + 600));
        let board = format!(
            r#"{{ board(site: "north") {{ running health(since: {since:?}) {{ succeeded failed }}
                  timeline(since: {since:?}, until: {until:?}) {{ running }} }} sites {{ attempts {{ total }} }} }}"#
        );
        let answer = gateway.ask(&board);
        let last_moment = answer["board"][0]["timeline"].as_array().unwrap().last().unwrap()["running"].clone();
        json!([
            pick(&answer["board"][0], "running health/succeeded health/failed"),
            last_moment,
            answer["sites"][0]["attempts"]["total"]
        ])
    };
    assert_eq!(look(), json!([[1, 30, 0], 1, 31]));

    (1..9).for_each(|id| submit.append("job_queue.log", &at_site(running_since(id, now - 3000), "north").logged()));
    submit.append(
        "history",
        &ad::history(&Vec::from_iter((100..130).map(|id| at_site(ran(id, earlier.clone(), 84), "north")))),
    );
    stdout(submit.once(&[]));
    assert_eq!(look(), json!([[8, 0, 30], 8, 38]));
    let search = json!({ "size": 0, "query": { "query_string": { "query": "site:north AND NOT has_payloads:true" } } });
    assert_eq!(gateway.search("attempts", &search)["hits"]["total"]["value"], 38);
}

#[test]
fn a_job_that_leaves_unseen_keeps_the_hours_that_were_seen_and_wastes_none() {
    let (bench, now) = (Bench::new(), jiff::Timestamp::now().as_second());
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "north", &gateway.url);
    site.append("history", "");
    site.append("job_queue.log", &running_since(1, now - 48 * HOUR).set("RequestCpus", 64).logged());
    stdout(site.once(&[]));
    let seen = core_seconds(&gateway, "");
    assert!(seen >= 64.0 * 48.0 * 3600.0);

    let read_at = jiff::Timestamp::now().as_second();
    eventually(|| (jiff::Timestamp::now().as_second() > read_at + 1).then_some(()).ok_or_else(String::new));
    let emptied = site.files.write("next", "107 3 CreationTimestamp 1780000000\n");
    std::fs::rename(emptied, site.files.path("schedd/job_queue.log")).unwrap();
    stdout(site.once(&[]));
    let usage =
        gateway.ask("{ usage { total { coreSeconds unknownCoreSeconds cancelledCoreSeconds wastedCoreSeconds } } }");
    let parts = "coreSeconds unknownCoreSeconds cancelledCoreSeconds wastedCoreSeconds";
    assert_eq!(pick(&usage["usage"]["total"], parts), json!([seen, seen, 0.0, 0.0]));
    assert_eq!(pick(&bench.json(&["jobs", "--state", "unknown"]), "state lost"), json!([["unknown", true]]));
}

#[test]
fn an_old_listing_imported_beside_an_agent_gains_no_hours_when_its_job_is_closed() {
    let bench = Bench::new();
    let listed = Ad::running(1).set("ServerTime", T + 10 + HOUR);
    bench.run(&["import", &bench.write("listing", ad::listing(&[listed])), "--origin", "north"]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "north", &gateway.url);
    site.append("history", "");
    site.append("job_queue.log", &Ad::idle(2).logged());
    stdout(site.once(&[]));
    assert_eq!(core_seconds(&gateway, "state: unknown"), 3600.0);
}

#[test]
fn an_impossible_value_is_marked_counted_and_left_out_of_totals() {
    let bench = Bench::with(&[
        Ad::completed(1, 1000, 0).set("RemoteUserCpu", 100),
        Ad::completed(2, 10, 0).set("RemoteUserCpu", 40),
        Ad::completed(3, 1000, 0).set("RemoteUserCpu", 46_000),
        Ad::completed(4, 100_000_000, 0).set("RemoteUserCpu", 100),
        Ad::completed(5, 1000, 0).set("RequestCpus", 2_000_000_000),
        Ad::completed(6, -500, 0),
        Ad::completed(7, 0, 0).set("RemoteUserCpu", -500.0),
    ]);
    assert_eq!(
        pick(&bench.json(&["jobs"]), "implausible"),
        json!([[false], [false], [true], [true], [true], [true], [true]])
    );
    let gateway = Gateway::start(&bench, &["serve"]);
    let answer = gateway.ask("{ usage { implausibleAttempts total { coreSeconds cpuSeconds } } }");
    assert_eq!(
        pick(&answer["usage"], "implausibleAttempts total/coreSeconds total/cpuSeconds"),
        json!([5, 2010.0, 140.0])
    );
    let aggs = json!({ "cpu": { "sum": { "field": "cpu_seconds" } }, "cores": { "sum": { "field": "core_hours" } } });
    let sums = gateway.search("attempts", &json!({ "size": 0, "aggs": aggs }));
    assert_eq!(pick(&sums["aggregations"], "cpu/value cores/value"), json!([140.0, 2010.0 / 3600.0]));
}

#[test]
fn a_filter_by_host_finds_the_jobs_that_had_it_among_others() {
    let bench = Bench::new();
    let rows = [(1, "n02"), (2, "n[01-04]"), (3, "n[02-03],gpu7"), (4, "n020")];
    let rows = rows.map(|(id, nodes)| format!("{id}|ada|COMPLETED|0:0|{T}|3600|1|{nodes}\n"));
    bench.import(&format!("JobID|User|State|ExitCode|Start|ElapsedRaw|NCPUS|NodeList\n{}", rows.concat()));
    let on = |host: &str| pick(&bench.json(&["jobs", "--host", host]), "schedulerId");
    assert_eq!([on("n02"), on("gpu7"), on("n05")], [json!([["1"], ["2"], ["3"]]), json!([["3"]]), json!([])]);
    let gateway = Gateway::start(&bench, &["serve"]);
    assert_eq!(core_seconds(&gateway, r#"host: "n03""#), 7200.0);
    let found = gateway.search("jobs", &json!({ "size": 0, "query": { "term": { "host": "n03" } } }));
    assert_eq!(found["hits"]["total"]["value"], 2);
}

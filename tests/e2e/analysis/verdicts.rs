//! Whose fault a task's failures are, and what to do.

mod grid;

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use self::grid::{Grid, Trouble};
use crate::support::ad::{T, history, listing};
use crate::support::gateway::Gateway;
use crate::support::*;

/// What was really behind most of the attempts that a cause covers.
fn truth_of<'a>(cause: &Value, troubles: &'a [Trouble]) -> Vec<&'a Trouble> {
    let jobs =
        HashSet::<&str>::from_iter(cause["examples"].as_array().unwrap().iter().map(|it| it["job"].as_str().unwrap()));
    let is_at = |key: &str, name: &str| cause[key].is_null() || cause[key] == name;
    let is_in = |it: &&Trouble| {
        cause["code"] == it.code && jobs.contains(it.job.as_str()) && is_at("site", &it.site) && is_at("host", &it.host)
    };
    let mut by_cause: BTreeMap<&str, Vec<&Trouble>> = BTreeMap::new();
    troubles.iter().filter(is_in).for_each(|it| by_cause.entry(it.cause).or_default().push(it));
    by_cause.into_values().max_by_key(Vec::len).unwrap_or_else(|| panic!("nothing is behind {cause}"))
}

/// `GRIDSCOPE_TEST_SEED` and `GRIDSCOPE_TEST_GRIDS` choose other grids. The method was tuned on seeds below 100.
#[test]
fn planted_causes_are_found_and_healthy_sites_are_not_blamed() {
    let setting = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (first, mut counts) = (setting("GRIDSCOPE_TEST_SEED", 1001), BTreeMap::<String, f64>::new());
    for seed in first..first + setting("GRIDSCOPE_TEST_GRIDS", 3) {
        let (grid, bench) = (Grid::new(seed), Bench::new());
        bench.import(&listing(&grid.ads));
        bench.write("data/gridscope.toml", "[server]\nrequests_per_second = 10000");
        let gateway = Gateway::start(&bench, &["serve"]);
        for task in grid.tasks.iter().filter(|task| !task.troubles.is_empty()) {
            let fields = "blame site host code attempts evidence examples(first: 10000) { job }";
            let answer =
                gateway.ask(&format!("{{ task(name: {:?}) {{ why {{ causes {{ {fields} }} }} }} }}", task.name));
            assert!(!answer.to_string().contains("user1"), "a control is named: {answer}");
            let planted =
                HashSet::<&str>::from_iter(task.troubles.iter().map(|it| it.cause).filter(|it| *it != "chance"));
            for cause in
                answer["task"]["why"]["causes"].as_array().unwrap().iter().filter(|it| !it["evidence"].is_null())
            {
                let (truth, blame) = (truth_of(cause, &task.troubles)[0].cause, cause["blame"].as_str().unwrap());
                let has_outage = grid
                    .tasks
                    .iter()
                    .flat_map(|it| &it.troubles)
                    .any(|it| it.cause == "site" && cause["site"] == it.site);
                let outcome = if blame == "unknown" {
                    "unknown"
                } else if blame == truth {
                    "right"
                } else {
                    "wrong"
                };
                let kinds = [
                    Some(if truth == "chance" { "chance" } else { "planted" }),
                    Some(truth).filter(|it| *it != "chance"),
                    (truth != "chance" && planted.len() > 1).then_some("overlapping"),
                    (truth == "code" && task.is_lone_bug).then_some("bug at one site"),
                    (blame == "site" && !has_outage).then_some("healthy site"),
                ];
                kinds
                    .into_iter()
                    .flatten()
                    .for_each(|kind| *counts.entry(format!("{kind}: {outcome}")).or_default() += 1.0);
                if outcome == "wrong" || (outcome == "unknown" && truth != "chance") {
                    println!("seed {seed}, {}: {blame} for {truth}: {}", task.name, cause["evidence"]);
                }
            }
        }
    }
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| counts.get(*key)).sum::<f64>();
    let (right, wrong, unknown) =
        (sum(&["planted: right"]), sum(&["planted: wrong", "chance: wrong"]), sum(&["planted: unknown"]));
    let shares = [
        right / (right + wrong),
        unknown / (right + unknown + sum(&["planted: wrong"])),
        sum(&["healthy site: wrong"]) / (right + wrong),
    ];
    println!("{counts:#?}\nright, unknown, healthy site blamed: {shares:.4?}");
    assert!(shares[0] >= 0.95 && shares[1] <= 0.2 && shares[2] < 0.01, "{shares:?}");
    for kind in ["code", "input", "request", "site", "node", "overlapping", "bug at one site"] {
        assert!(sum(&[&format!("{kind}: right")]) > 3.0 * sum(&[&format!("{kind}: wrong")]).max(1.0), "{kind}");
    }
}

/// Jobs that end within half an hour, spread over four machines.
fn jobs(ads: &mut Vec<Ad>, user: &str, site: &str, count: u32, code: i64) {
    for _ in 0..count {
        let cluster = ads.len() as u32 + 1;
        let ad = Ad::completed(cluster, 600, code).text("Owner", user).text("MATCH_GLIDEIN_CMSSite", site);
        let ad = ad.text("LastRemoteHost", &format!("slot1@wn{}.{}", cluster % 4, site.to_lowercase()));
        let ad = ad.crab(&cluster.to_string(), 0, if code == 0 { "FINISHED" } else { "FAILED" });
        ads.push(ad.text("CRAB_ReqName", &format!("260528_000000:{user}_crab_x")));
    }
}

#[test]
fn it_takes_other_people_to_blame_a_site_and_the_last_usable_one_is_never_excluded() {
    let mut ads = Vec::new();
    for (user, site, count, code) in
        [("alice", "T2_XX_A", 9, 8021), ("alice", "T2_XX_A", 1, 0), ("alice", "T2_XX_B", 30, 0)]
    {
        jobs(&mut ads, user, site, count, code);
    }
    let bench = Bench::with(&ads);
    let cause = |user: &str| bench.json(&["why", &format!("260528_000000:{user}")])["causes"][0].take();
    assert_eq!(pick(&cause("alice"), "blame site attempts"), json!(["unknown", "T2_XX_A", 9]));

    for user in ["bob", "carol", "dave"] {
        jobs(&mut ads, user, "T2_XX_A", 8, 8021);
        jobs(&mut ads, user, "T2_XX_B", if user == "dave" { 0 } else { 20 }, 0);
    }
    bench.import(&history(&ads));
    let evidence = "9 of your 10 attempts at T2_XX_A failed with 8021, against 0 of 30 elsewhere; 3 other users failed there too, \
                    since 2026-05-28 20:36 UTC.";
    assert_eq!(pick(&cause("alice"), "blame site confidence evidence"), json!(["site", "T2_XX_A", "clear", evidence]));
    let command = "crab resubmit --task=260528_000000:alice_crab_x --jobids=1,2,3,4,5,6,7,8,9 --siteblacklist=T2_XX_A";
    assert_mentions(
        &bench.run(&["why", "260528_000000:alice"]),
        &["At fault: the site T2_XX_A, for 9 attempts", command],
    );
    assert_mentions(&bench.run(&["status", "260528_000000:alice"]), &["At fault: the site T2_XX_A", evidence]);
    assert_eq!(bench.json(&["why", "1.0"])["causes"][0]["blame"], "site");
    let stranded = cause("dave");
    assert_eq!(pick(&stranded, "blame confidence"), json!(["site", "likely"]));
    assert!(!stranded["remedies"].to_string().contains("blacklist"), "{stranded}");

    // Her own token sees none of their jobs, and gets the same verdict.
    let (token, gateway) = (bench.token("user --user alice"), Gateway::start(&bench, &["serve"]));
    let seen = gateway.ask_as(&token, "{ tasks { nodes { why { causes { evidence } } } } }");
    assert_eq!(seen["data"]["tasks"]["nodes"], json!([{ "why": { "causes": [{ "evidence": evidence }] } }]));
}

#[test]
fn advice_counts_a_killed_job_as_a_lower_bound_and_says_what_less_would_save() {
    let job = |cluster, task: &str| {
        Ad::completed(cluster, 3600, 0)
            .text("JobBatchName", task)
            .set("ResidentSetSize_RAW", 500 << 10)
            .set("MemoryUsage", 500)
    };
    let lavish = |cluster| {
        job(cluster, "lavish")
            .set("RequestCpus", 8)
            .set("RequestMemory", 16_000)
            .set("RemoteUserCpu", 3500)
            .set("RemoteSysCpu", 0)
    };
    let killed = job(30, "tight").without("ExitCode").without("CompletionDate").set("JobStatus", 5).set("NumHolds", 1);
    let killed = killed.set("HoldReasonCode", 34).set("HoldReasonSubCode", 102).set("EnteredCurrentStatus", T + 3610);
    let bench = Bench::new();
    bench.import(&listing(&Vec::from_iter(
        (1..=10).map(lavish).chain((20..30).map(|it| job(it, "tight"))).chain([killed]),
    )));
    let advice = |task| pick(&bench.json(&["why", task])["advice"], "line lowerBound savedCoreHours savedGibHours");
    assert_eq!(
        advice("lavish"),
        json!([["request_memory = 640 MB", false, null, 150.0], ["request_cpus = 1", false, 70.0, null]])
    );
    assert_eq!(advice("tight"), json!([["request_memory = 2048 MB", true, 1.0, null]]));
    assert_mentions(
        &bench.run(&["why", "tight"]),
        &["condor_qedit 30.0 RequestMemory=2048", "condor_release 30.0", "the true need may be higher"],
    );
}

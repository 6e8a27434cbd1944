//! A site's health, by who else failed and where.

use serde_json::{Value, json};

use crate::support::ad::T;
use crate::support::gateway::Gateway;
use crate::support::*;

const PEOPLE: [&str; 6] = ["ann", "bob", "cat", "dan", "eve", "fay"];
const MANY_HOSTS: &[&str] = &["wn1", "wn2", "wn3", "wn4", "wn5"];

#[derive(Default)]
struct Jobs(Vec<Ad>);

impl Jobs {
    /// Each person has one task, and runs `count` of its jobs on these machines in turn.
    fn add(mut self, people: &[&str], site: &str, hosts: &[&str], count: usize, code: i64) -> Jobs {
        for person in people {
            for host in hosts.iter().cycle().take(count) {
                let ad = Ad::completed(self.0.len() as u32 + 1, 60, code).text("Owner", person);
                let ad = ad.text("JobBatchName", person).text("MATCH_GLIDEIN_CMSSite", site);
                self.0.push(ad.text("LastRemoteHost", &format!("slot1@{host}.{site}")));
            }
        }
        self
    }

    fn health(&self, site: &str) -> Value {
        health_until(&Bench::with(&self.0), site, &(T + 71).to_string())
    }
}

fn health(bench: &Bench, site: &str) -> Value {
    health_until(bench, site, "null")
}

/// The verdict and its grounds, which are the same on the whole board and on the site's own page.
fn health_until(bench: &Bench, site: &str, until: &str) -> Value {
    let fields = format!("name health(since: {T}, until: {until}) {{ verdict grounds }}");
    let answer = Gateway::start(bench, &["serve"])
        .ask(&format!("{{ all: board {{ {fields} }} own: board(site: {site:?}) {{ {fields} }} }}"));
    assert!(answer["all"].as_array().unwrap().contains(&answer["own"][0]), "{answer}");
    pick(&answer["own"][0]["health"], "verdict grounds")
}

#[test]
fn a_machine_that_fails_everyones_jobs_with_exit_code_1_counts_against_its_site() {
    let jobs = Jobs::default().add(&PEOPLE[..5], "lab", &["wn9"], 60, 1).add(&PEOPLE[..5], "lab", MANY_HOSTS, 5, 0);
    let grounds = "300 of 325 attempts failed; 5 of 5 people lost more than a fifth of theirs; \
                   the machine wn9.lab fails several people's jobs";
    assert_eq!(jobs.health("lab"), json!(["bad", grounds]));
    let jobs = Jobs::default().add(&PEOPLE[..2], "lab", &["wn9"], 5, 1).add(&PEOPLE, "lab", MANY_HOSTS, 100, 0);
    assert_eq!(jobs.health("lab")[0], "degraded");
}

#[test]
fn a_broken_machine_counts_though_the_same_tasks_also_fail_at_a_bad_site() {
    let jobs = Jobs::default().add(&PEOPLE[..4], "lab", &["wn9"], 5, 127).add(&PEOPLE[..4], "lab", MANY_HOSTS, 15, 0);
    let jobs = jobs.add(&PEOPLE[..4], "bad", MANY_HOSTS, 20, 139).add(&PEOPLE[..4], "far", MANY_HOSTS, 20, 0);
    assert_eq!(["lab", "bad", "far"].map(|site| jobs.health(site)[0].take()), ["degraded", "bad", "good"]);
}

#[test]
fn a_site_that_fails_every_job_of_six_people_is_bad() {
    for code in [1, 127, 139, 8021] {
        assert_eq!(Jobs::default().add(&PEOPLE, "lab", MANY_HOSTS, 20, code).health("lab")[0], "bad", "{code}");
    }
    assert_eq!(health(&Bench::of_cases(&["htcondor/crab-site.ads.gz"]), "T2_XX_Bad")[0], "bad");
    let bench = Bench::of_cases(&["htcondor/wmagent-site-147.ads.gz"]);
    assert_eq!([health(&bench, "T2_XX_Bad")[0].take(), health(&bench, "T2_XX_Good")[0].take()], ["bad", "good"]);
}

#[test]
fn production_workflows_of_one_account_show_a_bad_site_if_they_do_well_elsewhere() {
    let production = |jobs: Jobs| {
        let submit = |ad: Ad| {
            let (request, id) = (ad.get("JobBatchName").to_owned(), ad.get("ClusterId").to_owned());
            ad.text("Owner", "cmst1").set("WMAgent_RequestName", request).set("WMAgent_JobID", id)
        };
        Jobs(jobs.0.into_iter().map(submit).collect())
    };
    let failing = || Jobs::default().add(&PEOPLE, "lab", MANY_HOSTS, 20, 147);
    assert_eq!(production(failing().add(&PEOPLE, "far", MANY_HOSTS, 20, 0)).health("lab")[0], "bad");
    assert_eq!(production(failing()).health("lab")[0], "unknown");
}

#[test]
fn neither_one_persons_bug_nor_tasks_that_fail_everywhere_turn_a_site_red() {
    let healthy = || Jobs::default().add(&["gil", "hal"], "lab", MANY_HOSTS, 20, 0);
    let one_person = healthy().add(&["ann"], "lab", &["wn9"], 500, 1).add(&["ann"], "far", MANY_HOSTS, 50, 0);
    assert_eq!(one_person.health("lab")[0], "good");
    for code in [1, 8021] {
        let jobs = healthy().add(&PEOPLE, "lab", MANY_HOSTS, 20, code).add(&PEOPLE, "far", MANY_HOSTS, 20, code);
        let grounds = "120 of 160 attempts failed, most of them in tasks that fail at other sites too";
        assert_eq!(jobs.health("lab"), json!(["good", grounds]));
        assert_eq!(jobs.health("far")[0], "unknown");
    }
}

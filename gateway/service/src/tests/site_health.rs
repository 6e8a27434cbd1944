//! A site's health, by who else failed and where.

use gridscope_insight::health::SiteHealth::{Bad, Degraded, Good, Unknown};
use gridscope_schema::attempt::State;
use gridscope_schema::facts::TaskKind;

use super::support::{Job, START, TestGateway};
use crate::query::anonymous::health::Assessment;
use crate::sites::board;
use crate::usage::Intervals;

const PEOPLE: [&str; 6] = ["ann", "bob", "cat", "dan", "eve", "fay"];
const MANY_HOSTS: &[&str] = &["wn1", "wn2", "wn3", "wn4", "wn5"];

#[derive(Clone, Default)]
struct Jobs(Vec<Job>);

impl Jobs {
    /// Each person has one task, and runs `count` of its jobs on these machines in turn.
    fn add(mut self, people: &[&str], site: &str, hosts: &[&str], count: usize, exit_code: i64) -> Jobs {
        for person in people {
            for host in hosts.iter().cycle().take(count) {
                self.0.push(Job {
                    user: person.to_string(),
                    task: person.to_string(),
                    site: site.into(),
                    host: format!("{host}.{site}"),
                    exit_code,
                    ..Job::new(self.0.len() as u32 + 1)
                });
            }
        }
        self
    }

    /// Turns each person's task into a production workflow of one shared account.
    fn into_production(self) -> Jobs {
        Jobs(self.0.into_iter().map(|job| Job { user: "cmst1".into(), kind: TaskKind::WmAgent, ..job }).collect())
    }

    /// Returns the site's health, and checks that the whole board, the site's own page and its outcomes agree.
    async fn health(&self, site: &str) -> Assessment {
        let context = TestGateway::with(&self.0).await.as_admin().await;
        let mut assessments = Vec::new();
        for only in [None, Some(site.to_owned())] {
            let sites = board::list(&context, only).await.unwrap();
            let site = sites.iter().find(|listed| listed.name == site).unwrap();
            let health = site.health(&context, START, Some(START + 61)).await.unwrap();
            let intervals = Intervals { range: START..START + 61, boundaries: vec![START + 30] };
            let outcomes = site.outcomes(&context, &intervals).await.unwrap();
            let counts = Vec::from_iter(outcomes.iter().map(|interval| (interval.succeeded, interval.failed)));
            assert_eq!(counts, [(0, 0), (health.succeeded, health.failed)]);
            assessments.push(health);
        }
        let on_own_page = assessments.pop().unwrap();
        let on_board = assessments.pop().unwrap();
        assert_eq!((on_board.verdict, &on_board.grounds), (on_own_page.verdict, &on_own_page.grounds));
        on_board
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_machine_that_fails_everyones_jobs_with_exit_code_1_counts_against_its_site() {
    let jobs = Jobs::default().add(&PEOPLE[..5], "lab", &["wn9"], 60, 1).add(&PEOPLE[..5], "lab", MANY_HOSTS, 5, 0);
    let grounds = "300 of 325 attempts failed; 5 of 5 people lost more than a fifth of theirs; \
                   the machine wn9.lab fails several people's jobs";
    let health = jobs.health("lab").await;
    assert_eq!((health.verdict, health.grounds.as_str()), (Bad, grounds));

    let jobs = Jobs::default().add(&PEOPLE[..2], "lab", &["wn9"], 5, 1).add(&PEOPLE, "lab", MANY_HOSTS, 100, 0);
    assert_eq!(jobs.health("lab").await.verdict, Degraded);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_machine_counts_though_the_same_tasks_also_fail_at_a_bad_site() {
    let jobs = Jobs::default()
        .add(&PEOPLE[..4], "lab", &["wn9"], 5, 127)
        .add(&PEOPLE[..4], "lab", MANY_HOSTS, 15, 0)
        .add(&PEOPLE[..4], "bad", MANY_HOSTS, 20, 139)
        .add(&PEOPLE[..4], "far", MANY_HOSTS, 20, 0);
    for (site, verdict) in [("lab", Degraded), ("bad", Bad), ("far", Good)] {
        assert_eq!(jobs.health(site).await.verdict, verdict, "{site}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_site_that_fails_every_job_of_six_people_is_bad() {
    for code in [1, 127, 139, 8021] {
        let jobs = Jobs::default().add(&PEOPLE, "lab", MANY_HOSTS, 20, code);
        assert_eq!(jobs.health("lab").await.verdict, Bad, "{code}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn production_workflows_of_one_account_show_a_bad_site_if_they_do_well_elsewhere() {
    let failing = Jobs::default().add(&PEOPLE, "lab", MANY_HOSTS, 20, 147);
    let with_other_site = failing.clone().add(&PEOPLE, "far", MANY_HOSTS, 20, 0);
    assert_eq!(with_other_site.into_production().health("lab").await.verdict, Bad);
    assert_eq!(failing.into_production().health("lab").await.verdict, Unknown);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_one_persons_bug_nor_tasks_that_fail_everywhere_turn_a_site_red() {
    let healthy = Jobs::default().add(&["gil", "hal"], "lab", MANY_HOSTS, 20, 0);
    let one_person = healthy.clone().add(&["ann"], "lab", &["wn9"], 500, 1).add(&["ann"], "far", MANY_HOSTS, 50, 0);
    assert_eq!(one_person.health("lab").await.verdict, Good);

    for code in [1, 8021] {
        let jobs = healthy.clone().add(&PEOPLE, "lab", MANY_HOSTS, 20, code).add(&PEOPLE, "far", MANY_HOSTS, 20, code);
        let grounds = "120 of 160 attempts failed, most of them in tasks that fail at other sites too";
        let health = jobs.health("lab").await;
        assert_eq!((health.verdict, health.grounds.as_str()), (Good, grounds));
        assert_eq!(jobs.health("far").await.verdict, Unknown);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_persons_failing_task_leaves_a_site_green_and_few_jobs_leave_it_unknown() {
    let jobs = Jobs::default()
        .add(&["alice"], "Flooded", &["wn1"], 2000, 8021)
        .add(&["bob"], "Flooded", &["wn1"], 30, 0)
        .add(&["bob"], "Quiet", &["wn1"], 5, 0)
        .add(&["ann", "cat", "dan"], "Broken", &["wn1"], 9, 8021);
    for (site, verdict, failed) in [("Broken", Bad, 27), ("Flooded", Good, 2000), ("Quiet", Unknown, 0)] {
        let health = jobs.health(site).await;
        assert_eq!((health.verdict, health.failed), (verdict, failed), "{site}");
    }
    assert_eq!(jobs.health("Flooded").await.grounds, "2,000 of 2,030 attempts failed, most of them one person's");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_counts_for_its_site_while_the_job_waits_for_its_retry() {
    let jobs = Jobs(vec![Job { exit_code: 8021, ..Job::new(1).crab(State::Retrying) }]);
    assert_eq!(jobs.health("north").await.failed, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_gets_the_health_that_other_peoples_jobs_show() {
    let jobs = Jobs::default().add(&PEOPLE, "lab", MANY_HOSTS, 20, 139);
    let context = TestGateway::with(&jobs.0).await.as_user("newcomer").await;
    let sites = board::list(&context, None).await.unwrap();
    let health = sites[0].health(&context, START, None).await.unwrap();
    assert_eq!((health.verdict, health.failed), (Bad, 120));
    assert!(PEOPLE.iter().all(|person| !health.grounds.contains(person)), "{}", health.grounds);
}

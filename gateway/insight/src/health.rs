//! Whether a site is healthy, by who failed there and how their tasks did elsewhere.
//!
//! First each task's failures are either counted against the site or left out. Then each person is scaled down to at
//! most [`JOBS_PER_PERSON`] attempts, and the one with the most failures is set aside, so that no single person can turn
//! a site red. The verdict is on the others' failure rate, by its 95 % Wilson interval.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_runtime::format::{count, counted};
use gridscope_schema::catalogue::Blame;

use crate::rate::{LINE, Rate};
use crate::verdict::{MIN_NODE_FAILURES, NODE_CHANCE};

const JOBS_PER_PERSON: f64 = 20.0;
/// With this many attempts, a rate that is neither clearly above the line nor below it is near it.
const PLENTY: f64 = 60.0;
const MIN_PEOPLE: usize = 3;
/// Failures that the exit code blames on the program count against a site only if most people there lose this share.
const NEARLY_ALL: f64 = 0.8;
/// If most people lose this share, a site is not called healthy, whatever the exit codes say.
const MANY: f64 = 0.4;

/// How some attempts ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcomes {
    pub succeeded: u64,
    /// All the failures.
    pub failed: u64,
    /// The failures whose exit code points to the program.
    pub by_code: u64,
    /// The failures at a limit of the job's request, or by a policy. They say nothing of a site.
    pub at_limit: u64,
}

impl Outcomes {
    /// Adds failures, with the blame that the catalogues give them.
    pub fn add_failures(&mut self, blame: Option<Blame>, attempts: u64) {
        self.failed += attempts;
        match blame {
            Some(Blame::Code) => self.by_code += attempts,
            Some(Blame::Request | Blame::Scheduler) => self.at_limit += attempts,
            _ => {}
        }
    }

    /// Without the failures at a limit.
    pub fn rate(&self) -> Rate {
        let failed = (self.failed - self.at_limit) as f64;
        Rate { failed, ended: failed + self.succeeded as f64 }
    }
}

/// One task's attempts at the site. Tasks without a failure can be given as one for each person.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub person: String,
    /// For a production workflow, its id. One account submits them all, but each has its own configuration.
    pub workflow: Option<String>,
    pub here: Outcomes,
    /// At each other site, in the same period.
    pub elsewhere: Vec<Rate>,
    /// On those of the site's machines that have failed several jobs.
    pub on_hosts: BTreeMap<String, Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    Degraded,
    Bad,
    Unknown,
}

/// How a task does away from a place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Away {
    Better,
    Alike,
    Untested,
}

fn compare(here: Rate, away: Rate) -> Away {
    if away.failed >= 3.0 && away.share() > (0.6 * here.share()).max(LINE / 2.0) {
        Away::Alike
    } else if here.share() > 2.0 * away.share() && here.chance_beside(away) < 0.05 {
        Away::Better
    } else {
        Away::Untested
    }
}

impl Task {
    fn at_other_sites(&self) -> Away {
        let here = self.here.rate();
        // Other sites may be broken too, so one that is clearly better is enough.
        let is_far_better = |site: &Rate| here.share() > 4.0 * site.share() && here.chance_beside(*site) < 1e-4;
        match self.elsewhere.iter().any(is_far_better) {
            true => Away::Better,
            false => compare(here, self.elsewhere.iter().copied().sum()),
        }
    }

    fn on(&self, hosts: &BTreeSet<&str>) -> Rate {
        self.on_hosts.iter().filter(|(host, _)| hosts.contains(host.as_str())).map(|(_, rate)| *rate).sum()
    }
}

/// The machines that fail several people's jobs, while the rest of the site does not.
fn broken_hosts<'a>(tasks: &[&'a Task]) -> BTreeSet<&'a str> {
    let mut on_hosts: BTreeMap<&str, Vec<(&Task, Rate)>> = BTreeMap::new();
    for task in tasks {
        for (host, rate) in &task.on_hosts {
            on_hosts.entry(host).or_default().push((task, *rate));
        }
    }
    let total = |shares: &[(&Task, Rate)]| shares.iter().map(|(_, rate)| *rate).sum::<Rate>();
    on_hosts.retain(|_, shares| total(shares).failed >= MIN_NODE_FAILURES && total(shares).share() >= 0.5);
    let suspects = BTreeSet::from_iter(on_hosts.keys().copied());
    let off_suspects = |task: &Task| task.here.rate().without(task.on(&suspects));
    let mut rest: HashMap<&str, Rate> = HashMap::new();
    for task in tasks {
        *rest.entry(&task.person).or_default() += off_suspects(task);
    }
    let rest: Rate = rest.into_values().map(|rate| rate.capped(JOBS_PER_PERSON)).sum();
    let is_broken = |shares: &[(&Task, Rate)]| {
        let mut shares = shares.to_vec();
        shares.retain(|(task, there)| there.failed == 0.0 || compare(*there, off_suspects(task)) != Away::Alike);
        let failing = shares.iter().filter(|(_, there)| there.share() > LINE);
        let people = BTreeSet::from_iter(failing.map(|(task, _)| &task.person));
        let there = total(&shares);
        people.len() >= 2 && there.share() >= 0.5 && rest.share() < LINE && there.chance_beside(rest) < NODE_CHANCE
    };
    on_hosts.into_iter().filter(|(_, shares)| is_broken(shares)).map(|(host, _)| host).collect()
}

/// One person's attempts, without the failures that are known to be their own.
#[derive(Default)]
struct Person {
    /// With the failures that count against the site.
    counted: Rate,
    /// Failures that only the exit code speaks of, and it points to the program.
    doubtful: f64,
}

impl Person {
    fn with_doubtful(&self) -> Rate {
        [self.counted, Rate::of(true, self.doubtful)].into_iter().sum()
    }

    fn loses(&self, share: f64) -> bool {
        self.with_doubtful().failed >= 3.0 && self.with_doubtful().share() >= share
    }
}

struct Sorted<'a> {
    people: Vec<Person>,
    broken: BTreeSet<&'a str>,
    /// The failures of tasks that fail alike at other sites.
    failed_everywhere: f64,
}

fn sort_failures(tasks: &[Task]) -> Sorted<'_> {
    let compared = Vec::from_iter(tasks.iter().map(|task| (task, task.at_other_sites())));
    let broken = broken_hosts(&Vec::from_iter(tasks));
    let mut people: BTreeMap<(&str, Option<&str>), Person> = BTreeMap::new();
    let mut failed_everywhere = 0.0;
    for (task, away) in compared {
        let workflow = task.workflow.as_deref().filter(|_| away == Away::Better);
        let person = people.entry((&task.person, workflow)).or_default();
        let failed = task.here.rate().failed;
        let against_site = match away {
            Away::Better => failed,
            Away::Alike => task.on(&broken).failed.min(failed),
            Away::Untested => (failed - task.here.by_code as f64).max(task.on(&broken).failed).min(failed),
        };
        person.counted += Rate { failed: against_site, ended: against_site + task.here.succeeded as f64 };
        match away {
            Away::Alike => failed_everywhere += failed - against_site,
            _ => person.doubtful += failed - against_site,
        }
    }
    let people = people.into_values().filter(|person| person.with_doubtful().ended > 0.0).collect();
    Sorted { people, broken, failed_everywhere }
}

/// The verdict on each person's rate, and how many people lose more than the line.
fn weigh(rates: impl Iterator<Item = Rate>) -> (Verdict, usize) {
    let mut rates = Vec::from_iter(rates.map(|rate| rate.capped(JOBS_PER_PERSON)));
    rates.sort_by(|a, b| b.failed.total_cmp(&a.failed));
    let all: Rate = rates.iter().copied().sum();
    let others: Rate = rates.iter().skip(1).copied().sum();
    let failing = 1 + rates.iter().skip(1).filter(|rate| rate.share() > LINE).count();
    let verdict = if others.bounds().0 > LINE && failing >= MIN_PEOPLE {
        Verdict::Bad
    } else if others.is_good() || all.is_good() {
        Verdict::Good
    } else if others.ended >= PLENTY && failing >= MIN_PEOPLE && others.share() > LINE / 2.0 {
        Verdict::Degraded
    } else {
        Verdict::Unknown
    };
    (verdict, failing)
}

/// Why many failures leave the verdict as it is, as the end of a sentence.
fn excuse(tasks: &[Task], failed_everywhere: f64) -> String {
    let mut by_person: HashMap<&str, u64> = HashMap::new();
    for task in tasks {
        *by_person.entry(&task.person).or_default() += task.here.failed;
    }
    let failed: u64 = by_person.values().sum();
    let succeeded: u64 = tasks.iter().map(|task| task.here.succeeded).sum();
    let own: u64 = tasks.iter().map(|task| task.here.by_code + task.here.at_limit).sum();
    if (failed as f64) < LINE / 2.0 * (failed + succeeded) as f64 {
        String::new()
    } else if by_person.values().any(|of_one| 2 * of_one > failed) {
        ", most of them one person's".into()
    } else if 2.0 * failed_everywhere > failed as f64 {
        ", most of them in tasks that fail at other sites too".into()
    } else if own > 0 {
        format!(", {} of them with an exit code or a limit that points to the job itself", count(own))
    } else {
        String::new()
    }
}

/// The verdict, and its grounds in words that name no one.
pub fn judge(tasks: &[Task]) -> (Verdict, String) {
    let failed: u64 = tasks.iter().map(|task| task.here.failed).sum();
    let ended = failed + tasks.iter().map(|task| task.here.succeeded).sum::<u64>();
    if ended == 0 {
        return (Verdict::Unknown, "no attempt succeeded or failed here".into());
    }
    let Sorted { people, broken, failed_everywhere } = sort_failures(tasks);
    let losing = |share| people.iter().filter(|person| person.loses(share)).count();
    let is_half = |some: usize| some >= MIN_PEOPLE && 2 * some >= people.len();
    let stricken = losing(NEARLY_ALL);
    // So many people do not all have a bug at once.
    let is_outage = is_half(stricken) && (stricken >= 5 || 3 * stricken >= 2 * people.len());
    let (verdict, failing) =
        weigh(people.iter().map(|person| if is_outage { person.with_doubtful() } else { person.counted }));

    let counts = format!("{} of {} failed", count(failed), counted(ended, "attempt"));
    let machines = match Vec::from_iter(broken)[..] {
        [] => String::new(),
        [host] => format!("; the machine {host} fails several people's jobs"),
        ref hosts => format!("; {} machines fail several people's jobs", hosts.len()),
    };
    let excuse = excuse(tasks, failed_everywhere);
    match verdict {
        Verdict::Bad | Verdict::Degraded => {
            let people = people.len();
            (verdict, format!("{counts}; {failing} of {people} people lost more than a fifth of theirs{machines}"))
        }
        _ if !machines.is_empty() => (Verdict::Degraded, counts + &machines),
        _ if is_half(losing(MANY)) => {
            let doubt = "half of the people here lose many jobs, and too few of their tasks ran elsewhere to tell why";
            (Verdict::Unknown, format!("{counts}: {doubt}"))
        }
        Verdict::Good => (verdict, counts + &excuse),
        Verdict::Unknown => (verdict, format!("{counts}{excuse}: too few attempts or people to judge the site by")),
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn task(person: usize, succeeded: u64, failed: u64, blame: Blame) -> Task {
        let mut here = Outcomes { succeeded, ..Outcomes::default() };
        here.add_failures(Some(blame), failed);
        Task { person: person.to_string(), here, ..Task::default() }
    }

    fn verdict(people: &[(u64, u64)], blame: Blame, elsewhere: &[(f64, f64)]) -> Verdict {
        let elsewhere = Vec::from_iter(elsewhere.iter().map(|&(failed, ended)| Rate { failed, ended }));
        let tasks = people.iter().enumerate().map(|(person, &(succeeded, failed))| Task {
            elsewhere: elsewhere.clone(),
            ..task(person, succeeded, failed, blame)
        });
        judge(&Vec::from_iter(tasks)).0
    }

    #[test]
    fn only_several_people_together_turn_a_site_red_and_few_jobs_never_turn_it_green() {
        for (people, expected) in [
            (vec![], Unknown),
            (vec![(15, 0)], Unknown),
            (vec![(16, 0)], Good),
            (vec![(0, 100_000)], Unknown),
            (vec![(0, 100_000), (3, 0)], Unknown),
            (vec![(0, 100_000), (40, 1), (25, 0)], Good),
            (vec![(0, 5000), (0, 5000), (30, 0)], Unknown),
            (vec![(2, 30), (1, 12), (0, 9)], Bad),
            (vec![(75, 25); 6], Degraded),
            (vec![(97, 3); 6], Good),
        ] {
            assert_eq!(verdict(&people, Blame::Site, &[]), expected, "{people:?}");
        }
    }

    #[test]
    fn how_tasks_do_elsewhere_outranks_their_exit_codes() {
        let people = [(20, 20); 4];
        for blame in [Blame::Code, Blame::Site] {
            assert_eq!(verdict(&people, blame, &[(0.0, 30.0)]), Bad);
            assert_eq!(verdict(&people, blame, &[(15.0, 30.0), (14.0, 30.0)]), Good);
            assert_eq!(verdict(&people, blame, &[(40.0, 40.0), (40.0, 40.0), (0.0, 60.0)]), Bad);
        }
        assert_eq!(verdict(&people, Blame::Request, &[(0.0, 30.0)]), Good);
    }

    #[test]
    fn at_the_only_site_programs_errors_count_once_most_people_lose_nearly_everything() {
        let with_healthy = |failing: &[(u64, u64)], healthy| [failing, &vec![(50, 2); healthy]].concat();
        for (people, expected) in [
            (with_healthy(&[(0, 20); 6], 0), Bad),
            (with_healthy(&[(0, 20); 6], 4), Bad),
            (with_healthy(&[(0, 20); 3], 3), Unknown),
            (with_healthy(&[(20, 20); 6], 0), Unknown),
            (with_healthy(&[(0, 20); 6], 30), Good),
            (with_healthy(&[(70, 30); 9], 0), Good),
        ] {
            assert_eq!(verdict(&people, Blame::Code, &[]), expected, "{people:?}");
        }
    }

    #[test]
    fn a_machine_is_broken_only_by_several_people_whose_tasks_do_well_on_others() {
        let verdict = |people: usize, failed_on_others: u64| {
            let unlucky = (0..people).map(|person| Task {
                on_hosts: [("wn7".into(), Rate::of(true, 10.0))].into(),
                ..task(person, 100 - failed_on_others, 10 + failed_on_others, Blame::Code)
            });
            judge(&Vec::from_iter(unlucky.chain((10..40).map(|person| task(person, 100, 0, Blame::Code))))).0
        };
        assert_eq!([verdict(2, 0), verdict(1, 0), verdict(2, 100)], [Degraded, Good, Good]);
    }
}

//! How other people's jobs fared in the same places and hours. What leaves here is counts, which name no one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;

use super::Signature;
use crate::rate::{LINE, Rate};

/// Each person counts as at most this many attempts.
const JOBS_A_PERSON: f64 = 10.0;
/// Many machines are tested, in many windows.
pub(crate) const NODE_CHANCE: f64 = 1e-4;
pub(crate) const MIN_NODE_FAILURES: f64 = 5.0;

/// Slots of time, both ends included.
pub type Window = RangeInclusive<i64>;

/// Like attempts of one task that ended in one slot.
pub struct Tally<'a> {
    pub site: &'a str,
    /// With `None`, those of the whole site.
    pub host: Option<&'a str>,
    pub user: &'a str,
    pub task: &'a str,
    /// When the first of them ended.
    pub at: UnixSeconds,
    /// `None` for success.
    pub failure: Option<Signature>,
    pub count: u64,
}

struct Count {
    person: usize,
    task: usize,
    at: UnixSeconds,
    failure: Option<Signature>,
    count: f64,
}

type BySlot = BTreeMap<i64, Vec<Count>>;

#[derive(Default)]
struct Site {
    all: BySlot,
    hosts: BTreeMap<String, BySlot>,
    /// Over all time, by task.
    totals: Totals,
}

#[derive(Default)]
pub struct Controls {
    sites: HashMap<String, Site>,
    people: HashMap<String, usize>,
    tasks: HashMap<String, usize>,
    /// Over all time and all sites, by task.
    totals: Totals,
    /// The sites of which only these slots have been added.
    pub partial: BTreeMap<String, Window>,
    /// The sites whose attempts before a time could not be fetched. With `i64::MAX`, none of them could.
    pub missing_before: BTreeMap<String, UnixSeconds>,
    /// The partial sites that were asked about other slots, with all the slots that were wanted.
    lacking: RefCell<BTreeMap<String, Window>>,
}

/// The other people at one place and time.
#[derive(Clone, Debug, Default)]
pub struct ControlGroup {
    /// With each person scaled down.
    pub rate: Rate,
    pub attempts: Rate,
    pub people: usize,
    /// Those who lose more than a fifth.
    pub failing: usize,
    /// Those of them whose tasks do better at other sites or times.
    pub witnesses: usize,
    pub since: Option<UnixSeconds>,
    /// How many of the failing have each signature.
    pub(super) signatures: HashMap<Signature, usize>,
    /// Likewise for those who are left out, as their tasks fail at other sites too.
    pub(super) everywhere: HashMap<Signature, usize>,
}

impl ControlGroup {
    /// Two people's bugs are not enough: most must fail, or do well elsewhere.
    pub fn is_bad(&self) -> bool {
        self.rate.is_bad() && self.failing >= 2 && (self.witnesses >= 2 || 3 * self.failing >= 2 * self.people)
    }

    pub fn is_good(&self) -> bool {
        self.rate.is_good()
    }
}

/// One site within one window.
#[derive(Default)]
pub struct SiteStatistics {
    /// Without the broken machines.
    pub crowd: ControlGroup,
    /// That crowd is bad, even without the worst of the other machines.
    pub fails_all_over: bool,
    /// On all machines.
    pub attempts: Rate,
    pub hosts: BTreeMap<String, ControlGroup>,
    /// On the machines that do not fail half their jobs.
    pub rest: Rate,
    /// Those that fail several people's jobs, while the rest do not.
    pub broken: BTreeSet<String>,
}

#[derive(Default)]
struct Share {
    task: usize,
    person: usize,
    rate: Rate,
    since: Option<UnixSeconds>,
    /// Each once.
    signatures: Vec<Signature>,
}

impl Share {
    fn add_failures(&mut self, since: Option<UnixSeconds>, signatures: &[Signature]) {
        self.since = self.since.into_iter().chain(since).min();
        for signature in signatures {
            if !self.signatures.contains(signature) {
                self.signatures.push(*signature);
            }
        }
    }
}

/// By the task's number.
#[derive(Default)]
struct Totals(Vec<Rate>);

impl Totals {
    fn add(&mut self, task: usize, rate: Rate) {
        self.0.resize(self.0.len().max(task + 1), Rate::default());
        self.0[task] += rate;
    }

    fn of(&self, task: usize) -> Rate {
        self.0.get(task).copied().unwrap_or_default()
    }
}

fn number_of(numbers: &mut HashMap<String, usize>, name: &str) -> usize {
    let next = numbers.len();
    numbers.get(name).copied().unwrap_or_else(|| *numbers.entry(name.into()).or_insert(next))
}

/// In the order of the tasks.
fn shares(counts: &BySlot, window: &Window, only: Option<Signature>) -> Vec<Share> {
    let mut counts = Vec::from_iter(counts.range(window.clone()).flat_map(|(_, counts)| counts));
    counts.sort_by_key(|count| count.task);
    let of_task = |counts: &[&Count]| {
        let mut share = Share::default();
        for count in counts {
            let failure = count.failure.filter(|it| only.is_none_or(|only| only == *it));
            (share.task, share.person) = (count.task, count.person);
            share.rate += Rate::of(failure.is_some(), count.count);
            if let Some(signature) = failure {
                share.add_failures(Some(count.at), &[signature]);
            }
        }
        share
    };
    counts.chunk_by(|a, b| a.task == b.task).map(of_task).collect()
}

impl Controls {
    /// An account of one name is one person, at any origin.
    pub fn add(&mut self, Tally { site, host, user, task, at, failure, count }: Tally) {
        let (person, task) = (number_of(&mut self.people, user), number_of(&mut self.tasks, task));
        let site = self.sites.entry(site.into()).or_default();
        let counts = host.map_or(&mut site.all, |host| site.hosts.entry(host.into()).or_default());
        counts.entry(super::slot(at)).or_default().push(Count { person, task, at, failure, count: count as f64 });
    }

    /// For a task that has a tally: attempts of all time at any site.
    pub fn add_total(&mut self, task: &str, site: &str, has_failed: bool, count: u64) {
        let (task, rate) = (number_of(&mut self.tasks, task), Rate::of(has_failed, count as f64));
        self.totals.add(task, rate);
        self.sites.get_mut(site).into_iter().for_each(|site| site.totals.add(task, rate));
    }

    /// Each share comes with the part of its rate that counts.
    fn crowd<'a>(&self, site: &Site, shares: impl Iterator<Item = (&'a Share, Rate)>) -> ControlGroup {
        let (mut crowd, mut people) = (ControlGroup::default(), BTreeMap::<usize, (Share, bool)>::new());
        let mut left_out: BTreeSet<(Signature, usize)> = BTreeSet::new();
        for (share, rate) in shares.filter(|(_, rate)| rate.ended > 0.0) {
            let all = self.totals.of(share.task);
            let away = all.without(site.totals.of(share.task));
            if rate.failed > 0.0 && away.failed >= 3.0 && away.share() > (0.6 * rate.share()).max(LINE / 2.0) {
                left_out.extend(share.signatures.iter().map(|signature| (*signature, share.person)));
                continue;
            }
            let (own, is_witness) = people.entry(share.person).or_default();
            own.rate += rate;
            own.add_failures(share.since, &share.signatures);
            *is_witness =
                *is_witness || rate.chance_beside(if away.ended >= 3.0 { away } else { all.without(rate) }) < 0.05;
        }
        left_out.into_iter().for_each(|(signature, _)| *crowd.everywhere.entry(signature).or_default() += 1);
        for (own, is_witness) in people.into_values() {
            crowd.people += 1;
            crowd.rate += own.rate.capped(JOBS_A_PERSON);
            crowd.attempts += own.rate;
            if own.rate.share() > LINE {
                (crowd.failing, crowd.witnesses) = (crowd.failing + 1, crowd.witnesses + usize::from(is_witness));
                crowd.since = crowd.since.into_iter().chain(own.since).min();
                own.signatures.into_iter().for_each(|it| *crowd.signatures.entry(it).or_default() += 1);
            }
        }
        crowd
    }

    pub(super) fn is_missing(&self, site: &str, at: UnixSeconds) -> bool {
        self.missing_before.get(site).is_some_and(|start| at < *start)
    }

    /// The partial sites of which more was needed. What has been judged stands only if there are none.
    pub fn into_lacking(self) -> BTreeMap<String, Window> {
        self.lacking.into_inner()
    }

    /// With a `signature`, no other failure counts as one.
    pub fn scene(&self, site: &str, window: &Window, signature: Option<Signature>) -> SiteStatistics {
        if let Some(known) = self.partial.get(site).filter(|it| window.start() < it.start() || window.end() > it.end())
        {
            let mut lacking = self.lacking.borrow_mut();
            let wanted = lacking.entry(site.into()).or_insert(known.clone());
            *wanted = *wanted.start().min(window.start())..=*wanted.end().max(window.end());
        }
        let Some(site) = self.sites.get(site) else { return SiteStatistics::default() };
        let shares = |counts| shares(counts, window, signature);
        let on_hosts: BTreeMap<&String, _> = site.hosts.iter().map(|(host, counts)| (host, shares(counts))).collect();
        let hosts: BTreeMap<String, ControlGroup> = on_hosts
            .iter()
            .map(|(host, shares)| ((*host).clone(), self.crowd(site, shares.iter().map(|it| (it, it.rate)))))
            .collect();
        let all = shares(&site.all);
        let whole = self.crowd(site, all.iter().map(|it| (it, it.rate)));
        let without = |left_out: &dyn Fn(&String) -> bool| {
            let mut gone = on_hosts.iter().filter(|(host, _)| left_out(host)).flat_map(|(_, shares)| shares).peekable();
            if gone.peek().is_none() {
                return whole.clone();
            }
            let mut rates = Vec::from_iter(all.iter().map(|it| it.rate));
            for share in gone {
                if let Ok(place) = all.binary_search_by_key(&share.task, |it| it.task) {
                    rates[place] = rates[place].without(share.rate);
                }
            }
            self.crowd(site, all.iter().zip(rates))
        };
        let is_suspect = |host: &String| hosts[host].attempts.failed >= 3.0 && hosts[host].attempts.share() >= 0.5;
        let rest = without(&is_suspect);
        let is_broken = |host: &&String| {
            let crowd = &hosts[*host];
            is_suspect(host)
                && crowd.failing >= 2
                && crowd.attempts.failed >= MIN_NODE_FAILURES
                && rest.rate.share() < LINE
                && crowd.attempts.chance_beside(rest.attempts) < NODE_CHANCE
        };
        let broken: BTreeSet<String> = hosts.keys().filter(is_broken).cloned().collect();
        // A broken machine that is not yet proven would make its site look bad. A site of one machine is that machine.
        let count = |counts: &BySlot| counts.values().flatten().map(|it| it.count).sum::<f64>();
        let has_one_host = site.hosts.len() == 1 && site.hosts.values().all(|it| count(it) == count(&site.all));
        let others = hosts.iter().filter(|(host, _)| !broken.contains(*host) && !has_one_host);
        let worst = others.max_by_key(|(_, crowd)| crowd.attempts.failed as u64).map(|(host, _)| host);
        let crowd = without(&|host| broken.contains(host));
        let fails_all_over = crowd.is_bad() && without(&|host| broken.contains(host) || Some(host) == worst).is_bad();
        SiteStatistics { attempts: whole.attempts, crowd, fails_all_over, rest: rest.rate, broken, hosts }
    }
}

//! The failures that no machine or site is to blame for: the task's own, or nobody's.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::format::{count, counted};
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;

use super::{Case, Classifier, Confidence, ControlGroup, Group, USUAL_LOSS, Verdict, out_of, slot, yours};
use crate::rate::{LINE, Rate};

const CHANCE: f64 = 1e-3;

/// The other people where and when the task failed.
#[derive(Default)]
struct Bystanders {
    attempts: Rate,
    /// With only the failures that are like the task's.
    attempts_alike: Rate,
    /// With each person scaled down.
    rate: Rate,
    /// The most at one site whose tasks fail everywhere as this one does.
    alike: usize,
    people: usize,
    /// At some site, several of them fail in one way.
    has_outage: bool,
}

impl Bystanders {
    fn words(&self) -> String {
        match self.attempts.ended > 0.0 {
            true if self.attempts.share() > USUAL_LOSS && self.attempts_alike.failed < self.attempts.failed => format!(
                " Of other users' attempts there in those hours, {} failed, but {} in this way.",
                out_of(self.attempts),
                if self.attempts_alike.failed > 0.0 {
                    format!("only {}", count(self.attempts_alike.failed as u64))
                } else {
                    "none".into()
                }
            ),
            true => format!(" Of other users' attempts there in those hours, {} failed.", out_of(self.attempts)),
            false => String::new(),
        }
    }
}

fn hint(suggested: Blame) -> &'static str {
    match suggested {
        Blame::Code => " The code alone points to the program.",
        Blame::Input => " The code alone points to the input.",
        Blame::Site => " The code alone points to a site.",
        Blame::Node => " The code alone points to a machine.",
        _ => "",
    }
}

fn own_blame(group: &Group) -> Blame {
    if group.suggested == Blame::Input { Blame::Input } else { Blame::Code }
}

impl<'a> Classifier<'a> {
    /// Of the open cases, with the slots from the first to the last at each.
    fn spans(&self, group: &Group) -> BTreeMap<&'a str, (i64, i64)> {
        let mut spans = BTreeMap::new();
        for (site, at) in group.open().map(|case| (self.site_of(case.place), slot(case.at))) {
            let (first, last) = spans.entry(site).or_insert((at, at));
            (*first, *last) = (at.min(*first), at.max(*last));
        }
        spans
    }

    fn bystanders(&mut self, group: &Group, picks: impl Fn(&str) -> bool) -> Bystanders {
        let mut all = Bystanders::default();
        for (site, (first, last)) in self.spans(group).into_iter().filter(|(site, _)| picks(site)) {
            let crowd: &ControlGroup = &self.scene(site, &(first - 2..=last + 2), None).crowd;
            all.attempts += crowd.attempts;
            all.rate += crowd.rate;
            all.alike = all.alike.max(crowd.everywhere.get(&group.signature).copied().unwrap_or(0));
            all.has_outage |= crowd.is_bad() && crowd.signatures.values().any(|people| *people >= 2);
            all.people = all.people.max(crowd.people);
            all.attempts_alike += self.scene(site, &(first - 2..=last + 2), Some(group.signature)).crowd.attempts;
        }
        all
    }

    fn by_record(&self, group: &mut Group, verdicts: &mut Vec<Verdict>) {
        let (all, sites) = (self.attempts(group, &|_, _| true), self.spans(group));
        let mut evidence = format!("{} {}", yours(all), self.words(group, all));
        evidence += if group.is_recorded { ", by the scheduler's own record." } else { "." };
        if let (Some(Resource::Time), [site]) = (group.resource, &Vec::from_iter(sites.into_keys())[..]) {
            let [here, away] =
                [true, false].map(|it| self.rate(group, &|place, _| (self.site_of(place) == *site) == it));
            if !site.is_empty() && here.chance_beside(away) < CHANCE {
                evidence += &format!(" All were at {site}, whose machines may be slower than the others.");
            }
        }
        group.close(verdicts, Verdict::new(group.suggested, Confidence::Recorded, evidence), |_| true);
    }

    /// The same few jobs fail wherever they run, while the others succeed.
    fn blame_stuck_jobs(&self, group: &mut Group, verdicts: &mut Vec<Verdict>) {
        let (mut retried, mut stuck) = (Rate::default(), BTreeSet::new());
        let open: Vec<&Case> = group.open().collect();
        let mut places = BTreeSet::new();
        for cases in open.chunk_by(|a, b| a.job == b.job) {
            let (tried, last) = (BTreeSet::from_iter(cases.iter().map(|case| case.place)), cases[cases.len() - 1]);
            retried += Rate::of(true, tried.len() as f64 - 1.0);
            retried += Rate::of(false, f64::from(!last.is_last));
            if tried.len() >= 2 && (last.is_last || cases.len() >= 3) {
                stuck.insert(last.job);
                places.extend(tried);
            }
        }
        let others = self.rate(group, &|_, _| true);
        let first_tries = Rate { failed: open.chunk_by(|a, b| a.job == b.job).count() as f64, ..others };
        if stuck.is_empty() || retried.chance_beside(first_tries) >= CHANCE * 5.0 {
            return;
        }
        let sites = BTreeSet::from_iter(places.iter().map(|place| self.site_of(*place)));
        let attempts = open.iter().filter(|case| stuck.contains(&case.job)).count() as u64;
        let evidence = format!(
            "The same {} {} {} times, on {} at {}, while {} of the task succeeded.",
            counted(stuck.len() as u64, "job"),
            self.words(group, Rate::of(true, stuck.len() as f64)),
            count(attempts),
            counted(places.len() as u64, "machine"),
            counted(sites.len() as u64, "site"),
            counted((others.ended - others.failed) as u64, "other job"),
        );
        let confidence = if sites.len() > 1 { Confidence::Clear } else { Confidence::Likely };
        // A job whose first retry is still to come is of a piece with them, if hardly any job gets past it.
        let is_all = retried.share() >= 0.8;
        let verdict = Verdict::new(own_blame(group), confidence, evidence);
        group.close(verdicts, verdict, |case| stuck.contains(&case.job) || (is_all && case.is_last));
    }

    /// The task fails at a few sites, where other people do not, and does well at the rest.
    fn set_apart_sites(&mut self, group: &mut Group, verdicts: &mut Vec<Verdict>) {
        let at = |court: &Self, group: &Group, site: &str| court.rate(group, &|place, _| court.site_of(place) == site);
        let bad =
            Vec::from_iter(self.spans(group).into_keys().filter(|it| !it.is_empty() && at(self, group, it).is_bad()));
        let away = self.rate(group, &|place, _| !bad.contains(&self.site_of(place)));
        let stands_out = |here: Rate| here.share() > 4.0 * away.share() && here.chance_beside(away) < CHANCE / 10.0;
        for site in Vec::from_iter(bad.iter().filter(|site| stands_out(at(self, group, site)))) {
            let others = self.bystanders(group, |it| it == *site);
            let here = self.attempts(group, &|place, _| self.site_of(place) == *site);
            let elsewhere = self.attempts(group, &|place, _| !bad.contains(&self.site_of(place)));
            let meaning = match others.rate.is_good() {
                true => "So it is this task at this site: its software, a copy of its input, or its memory there.",
                false if others.rate.is_bad() => "The site may be at fault, as others did badly there too.",
                false => "Other users' jobs there do not tell whether it is the site, or this task at this site.",
            };
            let evidence = format!(
                "{} at {site} {}, against {} elsewhere.{} {meaning}",
                yours(here),
                self.words(group, here),
                out_of(elsewhere),
                others.words()
            );
            let place = Some(((*site).into(), None));
            let verdict = Verdict { place, ..Verdict::new(Blame::Unknown, Confidence::Thin, evidence) };
            group.close(verdicts, verdict, |case| self.site_of(case.place) == *site);
        }
    }

    pub(super) fn judge_the_rest(&mut self, group: &mut Group, verdicts: &mut Vec<Verdict>) {
        let is_own_fault = matches!(group.suggested, Blame::Code | Blame::Input);
        if group.is_policy() || (group.is_recorded && is_own_fault) {
            return self.by_record(group, verdicts);
        }
        self.set_apart_sites(group, verdicts);
        let is_local = matches!(group.suggested, Blame::Site | Blame::Node);
        if !is_local && !self.rate(group, &|_, _| true).is_bad() {
            self.blame_stuck_jobs(group, verdicts);
        }
        let (mut rate, all) = (self.rate(group, &|_, _| true), self.attempts(group, &|_, _| true));
        // Where nothing succeeds, a few failures of one kind are not thereby the rule. A failed job has about three attempts.
        rate.ended += (super::total(&self.own.troubles, &|_, _| true) - group.cases.len() as f64).max(0.0) / 3.0;
        let (sites, others) = (self.spans(group), self.bystanders(group, |_| true));
        let is_bad_at =
            |site: &&&str| self.rate(group, &|place, _| self.site_of(place) == **site).share() > rate.share() / 2.0;
        let is_widespread =
            rate.is_bad() && sites.keys().filter(|site| !site.is_empty()).filter(is_bad_at).count() >= 2;
        let place = match Vec::from_iter(sites.keys().filter(|site| !site.is_empty()))[..] {
            [] => String::new(),
            [site] if all.failed == 1.0 => format!(", at {site}"),
            [site] => format!(", all at {site}"),
            ref sites => format!(", at {} sites", sites.len()),
        };
        let evidence = format!("{} {}{place}.{}", yours(all), self.words(group, all), others.words());
        // An outage can pass for bad input, and at one site for anything. Otherwise only the others' like failures count.
        let is_distinct = group.suggested != Blame::Input && (sites.len() > 1 || others.rate.share() < LINE);
        let usual = if is_distinct { others.attempts_alike } else { others.attempts };
        let exceeds = rate.failed >= 5.0
            && rate.bounds().0 > USUAL_LOSS
            && rate.share() > 2.0 * usual.share()
            && rate.chance_beside(usual) < CHANCE;
        let is_contested =
            others.has_outage || (others.attempts_alike.failed >= 3.0 && others.attempts_alike.share() >= LINE);
        let (confidence, more) = match () {
            () if others.alike >= 2 && others.alike > others.people && group.suggested != Blame::Code => {
                let people = counted(others.alike as u64, "other user");
                (
                    None,
                    format!(" The tasks of {people} fail so at every site too, so a service that all use may be down."),
                )
            }
            () if is_widespread && (!is_local || others.rate.is_good()) => (
                Some(if others.rate.is_good() && !is_local { Confidence::Clear } else { Confidence::Likely }),
                String::new(),
            ),
            () if !is_local && (exceeds || (rate.is_bad() && others.rate.is_good())) => {
                (Some(Confidence::Likely), String::new())
            }
            () if group.suggested == Blame::Code
                && rate.share() >= 0.5
                && !is_contested
                && group.cases.iter().any(|it| it.is_last) =>
            {
                (Some(Confidence::Likely), " There is little to compare with, so this goes by the code.".into())
            }
            () if rate.is_good() => {
                (None, format!(" That is too scattered to blame on anything.{}", hint(group.suggested)))
            }
            () => (None, format!(" That is too little to judge by.{}", hint(group.suggested))),
        };
        let blame = confidence.map_or(Blame::Unknown, |_| own_blame(group));
        group.close(verdicts, Verdict::new(blame, confidence.unwrap_or(Confidence::Thin), evidence + &more), |_| true);
    }
}

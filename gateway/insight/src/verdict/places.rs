//! The failures that belong to a machine or a site.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::format::counted;
use gridscope_schema::catalogue::Blame;

use super::controls::{MIN_NODE_FAILURES, NODE_CHANCE};
use super::{
    Case, Classifier, Confidence, ControlGroup, Group, REACHES, USUAL_LOSS, Verdict, Where, Window, out_of, slot, yours,
};
use crate::rate::{LINE, Rate};
use crate::utc;

/// So many successes after the last failure show that a place works again.
const RECOVERY: f64 = 3.0;
/// With this share of failures on its other machines, a site has more than one broken one.
const MANY: f64 = 0.3;

/// The task's attempts at one place, by slot.
type Course = BTreeMap<i64, Rate>;

fn within(course: &Course, window: &Window) -> Rate {
    course.range(window.clone()).map(|(_, rate)| *rate).sum()
}

fn others(crowd: &ControlGroup) -> String {
    match (crowd.failing, crowd.since) {
        (0, _) | (_, None) => String::new(),
        (people, Some(since)) => {
            format!("; {} failed there too, since {}", counted(people as u64, "other user"), utc(since))
        }
    }
}

/// Of two windows' crowds, the one to tell of.
fn larger(known: &mut ControlGroup, other: &ControlGroup) {
    let since = known.since.into_iter().chain(other.since).min();
    if other.failing > known.failing {
        *known = other.clone();
    }
    known.since = since;
}

/// What the task itself shows of one machine.
struct Host<'a, 'b> {
    place: (&'a String, &'a String),
    course: &'b Course,
    /// On those machines of its site that are not suspect.
    site: &'b Course,
    /// On each of its site's other machines.
    neighbours: Vec<(&'a String, &'b Course)>,
    away: Rate,
    /// Half of the task's jobs fail on it.
    is_suspect: bool,
}

impl<'a> Classifier<'a> {
    fn courses(&self, group: &Group) -> BTreeMap<usize, Course> {
        let of_slots = |slots: &BTreeMap<i64, f64>| slots.iter().map(|(at, it)| (*at, Rate::of(false, *it))).collect();
        let mut courses: BTreeMap<usize, Course> =
            self.own.successes.iter().map(|(place, slots)| (*place, of_slots(slots))).collect();
        for case in &group.cases {
            let rate = Rate::of(true, f64::from(case.is_first_on_host));
            *courses.entry(case.place).or_default().entry(slot(case.at)).or_default() += rate;
        }
        courses
    }

    /// `is_there` picks the place, and `slots` are those of the failures that it is blamed for.
    fn of_place(&self, group: &Group, name: &str, is_there: &dyn Fn(usize) -> bool, slots: &BTreeSet<i64>) -> Verdict {
        let (first, last) = (slots.first().copied().unwrap_or(0), slots.last().copied().unwrap_or(0));
        let is_then: Where = &|place, at| is_there(place) && (first..=last).contains(&at);
        let blamed = self.attempts(group, &|place, at| is_there(place) && slots.contains(&at)).failed;
        let here = Rate { failed: blamed, ..self.attempts(group, is_then) };
        let [away, before] =
            [false, true].map(|there| self.attempts(group, &|it, at| is_there(it) == there && !is_then(it, at)));
        let hours = if before.ended > 0.0 { " in those hours" } else { "" };
        let against = match () {
            () if away.ended > 0.0 => format!(", against {} elsewhere", out_of(away)),
            () if before.ended > 0.0 => format!(", against {} at other times", out_of(before)),
            () => String::new(),
        };
        let evidence = format!("{} {name}{hours} {}{against}", yours(here), self.words(group, here));
        let later = self.rate(group, &|place, at| is_there(place) && at > last);
        Verdict {
            is_over: later.ended - later.failed >= RECOVERY && later.share() < LINE,
            ..Verdict::new(Blame::Site, Confidence::Clear, evidence)
        }
    }

    /// Whether the site's other machines fail in the same way, by the task's jobs and other people's together.
    fn is_one_of_many(&mut self, group: &Group, host: &Host<'a, '_>, window: &Window) -> bool {
        let is_ailing = self.scene(host.place.0, window, None).crowd.attempts.share() >= MANY;
        let scene = self.scene(host.place.0, window, Some(group.signature));
        let mut rates = BTreeMap::from_iter(scene.hosts.iter().map(|(name, crowd)| (name, crowd.attempts)));
        let there = rates.remove(host.place.1).unwrap_or_default();
        let (mut own, theirs) = (Rate::default(), scene.attempts.without(there));
        for (name, rate) in host.neighbours.iter().map(|(name, course)| (*name, within(course, window))) {
            *rates.entry(name).or_default() += rate;
            own += rate;
        }
        // One outage gives other codes to other kinds of job, so the others may fail without failing alike.
        let is_spread = own.failed + theirs.failed >= (there.failed + within(host.course, window).failed) / 2.0;
        let is_common = [own, [own, theirs].into_iter().sum()].iter().any(|rate: &Rate| rate.share() >= MANY);
        (is_common || (is_ailing && is_spread)) && rates.values().filter(|rate| rate.failed > 0.0).count() >= 2
    }

    /// Whether a machine is broken, by one window. `None` if a wider one has to tell.
    fn judge_host(&mut self, group: &Group, host: &Host<'a, '_>, window: &Window) -> Option<Option<ControlGroup>> {
        let (here, (site, name)) = (within(host.course, window), host.place);
        let own_rest = within(host.site, window).without(if host.is_suspect { Rate::default() } else { here });
        let near = self.scene(site, window, None).hosts.get(name).map(|it| it.attempts).unwrap_or_default();
        if near.ended >= 2.0 && near.share() < 0.5 {
            return Some(None);
        }
        if self.is_one_of_many(group, host, window) {
            return Some(None);
        }
        // While the whole site fails in one way, a machine shows by failing in another.
        let mut is_site_ailing = true;
        for signature in [None, Some(group.signature)] {
            let scene = self.scene(site, window, signature);
            let (there, rest) =
                (scene.hosts.get(name).cloned().unwrap_or_default(), [own_rest, scene.rest].into_iter().sum::<Rate>());
            let is_rest_bad = if scene.rest.ended >= 5.0 { scene.rest.share() >= LINE } else { rest.share() >= LINE };
            if scene.fails_all_over || (is_rest_bad && rest.is_bad()) {
                continue;
            }
            is_site_ailing = false;
            let is_alike = there.signatures.contains_key(&group.signature);
            let is_shared = there.attempts.share() >= 0.5 && ((is_alike && there.failing >= 2) || here.failed >= 3.0);
            let theirs = if is_shared { there.attempts } else { Rate::default() };
            let chance =
                here.chance_beside(host.away) * if is_shared { there.rate.chance_beside(scene.rest) } else { 1.0 };
            // A task that fails so anywhere has to fail clearly more here.
            let usual = host.away.share().max(if own_rest.is_bad() { own_rest.share() } else { 0.0 });
            let stands_out = match () {
                () if host.away.ended < 3.0 => is_shared && is_alike,
                () if usual > USUAL_LOSS => here.share() > 2.0 * usual && here.chance_beside(host.away) < 0.05,
                () => true,
            };
            let is_proven = chance < NODE_CHANCE || (is_shared && scene.broken.contains(name));
            let is_enough =
                here.share() >= 0.5 && here.failed + theirs.failed >= MIN_NODE_FAILURES && rest.ended >= 5.0;
            if is_enough && !is_rest_bad && stands_out && is_proven {
                return Some(Some(there));
            }
        }
        // A wider window would only thin out what ails the whole site.
        is_site_ailing.then_some(None)
    }

    /// A broken machine fails jobs at once, so it is always free and eats the queue. It is taken out before any other
    /// rate is judged.
    pub(super) fn blame_nodes(&mut self, group: &mut Group, verdicts: &mut Vec<Verdict>) {
        let (courses, own) = (self.courses(group), self.own);
        let totals: BTreeMap<usize, Rate> = courses.iter().map(|(at, it)| (*at, it.values().copied().sum())).collect();
        let is_suspect = |place: &usize| totals[place].failed >= 3.0 && totals[place].share() >= 0.5;
        let everywhere: Rate = totals.values().copied().sum();
        let unsuspected: Rate = totals.iter().filter(|(place, _)| !is_suspect(place)).map(|(_, rate)| *rate).sum();
        let mut at_sites: BTreeMap<&str, Course> = BTreeMap::new();
        for (place, course) in &courses {
            let at_site = at_sites.entry(self.site_of(*place)).or_default();
            course
                .iter()
                .filter(|_| !is_suspect(place))
                .for_each(|(at, rate)| *at_site.entry(*at).or_default() += *rate);
        }
        let mut failures: BTreeMap<usize, BTreeSet<i64>> = BTreeMap::new();
        group.cases.iter().for_each(|case| _ = failures.entry(case.place).or_default().insert(slot(case.at)));

        for (place, slots) in failures.iter().filter(|(place, _)| !own.places[**place].1.is_empty()) {
            let (site, name) = &own.places[*place];
            // Other machines that may be broken too are left out, unless the task fails on the rest as well.
            let away = Some(unsuspected.without(if is_suspect(place) { Rate::default() } else { totals[place] }))
                .filter(|it| it.ended >= 5.0 && it.share() < LINE)
                .unwrap_or(everywhere.without(totals[place]));
            let neighbours = courses.iter().filter(|(other, _)| *other != place && self.site_of(**other) == site);
            let neighbours = neighbours.map(|(other, course)| (&own.places[*other].1, course)).collect();
            let host = Host {
                neighbours,
                place: (site, name),
                course: &courses[place],
                site: &at_sites[site.as_str()],
                away,
                is_suspect: is_suspect(place),
            };
            let (mut blamed, mut crowd) = (BTreeSet::new(), ControlGroup::default());
            for at in slots {
                if let Some(there) =
                    REACHES.iter().find_map(|reach| self.judge_host(group, &host, &(at - reach..=at + reach))).flatten()
                {
                    blamed.insert(*at);
                    larger(&mut crowd, &there);
                }
            }
            let slots = with_neighbours(&blamed, slots, away);
            if slots.is_empty() {
                continue;
            }
            let verdict = self.of_place(group, &format!("on {name}"), &|other| other == *place, &slots);
            let verdict = Verdict {
                blame: Blame::Node,
                evidence: format!("{}{}. The site's other machines do not fail so.", verdict.evidence, others(&crowd)),
                place: Some((site.clone(), Some(name.clone()))),
                ..verdict
            };
            group.close(verdicts, verdict, |case| case.place == *place && slots.contains(&slot(case.at)));
        }
    }

    /// By the latest of other people's jobs in the hours after the slot `last`.
    fn has_recovered(&self, site: &str, last: i64) -> bool {
        let end = last + REACHES[4];
        let word = |first| {
            let crowd = self.controls.scene(site, &(first..=end), None).crowd;
            (crowd.is_good() || crowd.rate.is_bad()).then(|| crowd.is_good())
        };
        (last + 1..=end).rev().step_by(2).find_map(word) == Some(true)
    }

    /// Only other people's failures can get a site blamed.
    pub(super) fn blame_sites(&mut self, group: &mut Group, verdicts: &mut Vec<Verdict>) {
        let mut failures: BTreeMap<&str, BTreeSet<i64>> = BTreeMap::new();
        group.open().for_each(|case| _ = failures.entry(self.site_of(case.place)).or_default().insert(slot(case.at)));
        let mut suspects: BTreeMap<&str, (BTreeSet<i64>, ControlGroup, usize)> = BTreeMap::new();
        for (site, at) in failures
            .iter()
            .filter(|(site, _)| !site.is_empty())
            .flat_map(|(site, slots)| slots.iter().map(move |at| (*site, *at)))
        {
            let is_telling = |window: &Window| {
                let scene = self.scene(site, window, None);
                scene.crowd.is_bad() || scene.crowd.is_good()
            };
            let Some(window) = REACHES.map(|reach| at - reach..=at + reach).into_iter().find(is_telling) else {
                continue;
            };
            let wider = window.start() - 1..=window.end() + 1;
            let near = self.scene(site, &(at - 1..=at + 1), None).crowd.attempts;
            let is_calm = near.ended >= 5.0 && near.share() < LINE;
            if let Some(window) =
                [window, wider].into_iter().find(|it| !is_calm && self.scene(site, it, None).fails_all_over)
            {
                let (slots, known, alike) = suspects.entry(site).or_default();
                slots.insert(at);
                larger(known, &self.scene(site, &window, None).crowd);
                let crowd = &self.scene(site, &window, Some(group.signature)).crowd;
                *alike = crowd.failing.max(*alike);
            }
        }
        let is_suspect = |place, at| {
            suspects.get(self.site_of(place)).is_some_and(|(slots, ..)| slots.range(at - 1..=at + 1).count() > 0)
        };
        let away = self.rate(group, &|place, at| !is_suspect(place, at));
        for (site, (slots, crowd, alike)) in &suspects {
            let (is_there, slots) =
                (|place| self.site_of(place) == *site, &with_neighbours(slots, &failures[site], away));
            let is_then = |place, at| is_there(place) && slots.contains(&at);
            let cases = Vec::from_iter(group.open().filter(|case| is_then(case.place, slot(case.at))));
            let [jobs, hosts] = [|it: &&Case| it.job, |it: &&Case| it.place]
                .map(|part| cases.iter().map(part).collect::<BTreeSet<_>>().len());
            let here = Rate { failed: jobs as f64, ended: jobs as f64 + super::total(&self.own.successes, &is_then) };
            let is_own_fault = matches!(group.suggested, Blame::Code | Blame::Input);
            let chance = here.chance_beside(away);
            let confidence = match () {
                () if here.share() < LINE || (jobs == 1 && (*alike < 2 || here.share() <= 0.5)) => continue,
                () if away.share() > USUAL_LOSS && *alike == 0 => continue,
                () if away.ended >= 3.0
                    && away.share() > USUAL_LOSS
                    && (here.share() <= 2.0 * away.share() || chance >= 0.05) =>
                {
                    continue;
                }
                () if away.ended >= 3.0 && chance < 0.01 && (*alike > 0 || (jobs >= 3 && hosts >= 2)) => {
                    Confidence::Clear
                }
                // A bug looks no different during an outage, so the others must fail in the same way.
                () if *alike >= 2 && (!is_own_fault || crowd.witnesses >= 2) => Confidence::Likely,
                () => continue,
            };
            let verdict = self.of_place(group, &format!("at {site}"), &is_there, slots);
            let evidence = format!("{}{}.", verdict.evidence, others(crowd));
            let is_over = verdict.is_over || self.has_recovered(site, slots.last().copied().unwrap_or(0));
            let verdict = Verdict { confidence, evidence, place: Some(((*site).into(), None)), is_over, ..verdict };
            group.close(verdicts, verdict, |case| is_then(case.place, slot(case.at)));
        }
    }
}

/// A fault begins and ends within a slot, in which it may be too brief to show. That holds for a task that does well `away`.
fn with_neighbours(blamed: &BTreeSet<i64>, all: &BTreeSet<i64>, away: Rate) -> BTreeSet<i64> {
    let reach = i64::from(away.share() <= USUAL_LOSS);
    all.iter().copied().filter(|at| blamed.range(at - reach..=at + reach).next().is_some()).collect()
}

//! Fetches the control groups behind verdicts and incidents: how other users' jobs did at the same sites and times.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_insight::verdict::{
    ControlCount, Controls, FailureSignature, SiteFailures, TIME_BUCKET_SECONDS, TaskFailures, TaskVerdicts, TimeWindow,
};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{PLAUSIBLE_DATES, State};
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_store::groups::{GroupQuery, GroupType, TableGroups};
use gridscope_store::query::Filter;
use gridscope_store::{Result, StoreError, group_type};
use tokio::task::block_in_place;

use super::{AnonymousQueries, largest};

pub(crate) const MAX_SITES: usize = 100;
/// The maximum number of machines in each of two sets whose outcomes are counted by machine: the machines on which the
/// task fails most, and the machines on which other users fail most.
const MAX_HOSTS: usize = 300;
const MIN_HOST_FAILURES: u64 = 3;
const MAX_TASKS: usize = 5000;
const MAX_TEMPLATES: usize = 200;
/// The maximum number of control attempts that are fetched without first trying narrow time windows. With so few, a
/// second query would cost more than it saves.
const FEW_ATTEMPTS: u64 = 20_000;

const LONG_LOOK_BACK: i64 = 60 * 86_400;
const SHORT_LOOK_BACK: i64 = 3 * 86_400;
/// How many seconds to look back from a site's last failure. If the store finds too many groups, the next shorter
/// look-back is tried.
const LOOK_BACKS: [i64; 3] = [LONG_LOOK_BACK, SHORT_LOOK_BACK, 6 * 3600];

/// The rows that show how a run went: attempts that succeeded or failed, and holds on a machine.
pub(crate) fn outcomes() -> Filter {
    let ended =
        Filter::in_table(Table::Attempts).and(Filter::in_states([State::Succeeded, State::Failed, State::Retrying]));
    let held = Filter::in_table(Table::Holds).and(Filter::Exists(Field::HoldCode)).and(Filter::Exists(Field::Host));
    Filter::All(vec![Filter::Any(vec![ended, held]), Filter::has_role(Role::Probe).negated()])
}

/// The failures among [`outcomes`].
pub(crate) fn is_failure() -> Filter {
    Filter::Any(vec![Filter::in_table(Table::Holds), Filter::in_states([State::Succeeded]).negated()])
}

enum Outcome {
    Success,
    /// A failure that a site or a machine can have caused.
    Failure(FailureSignature),
    /// A failure that neither the site nor the machine can have caused.
    Unrelated,
}

/// Declares a group type whose key starts with the fields that give a run's [`Outcome`].
macro_rules! outcome_group {
    ($name:ident<$life:lifetime> { by { $($keys:tt)* } $($metrics:tt)* }) => {
        group_type! {
            struct $name<$life> {
                by {
                    state: Option<State> = State,
                    exit_code: Option<i64> = ExitCode,
                    signal: Option<i64> = Signal,
                    blame: Option<Blame> = Blame,
                    hold_code: Option<i64> = HoldCode,
                    hold_subcode: Option<i64> = HoldSubcode,
                    $($keys)*
                }
                $($metrics)*
            }
        }

        impl $name<'_> {
            fn outcome(&self) -> Outcome {
                let signature = match self.hold_code {
                    Some(code) => FailureSignature::Hold(Some(code), self.hold_subcode),
                    None if self.state == Some(State::Succeeded) => return Outcome::Success,
                    None => FailureSignature::Exit(self.exit_code, self.signal),
                };
                if signature.may_be_caused_by_place(self.blame) { Outcome::Failure(signature) } else { Outcome::Unrelated }
            }
        }
    };
}

outcome_group!(SiteSlot<'a> {
    by {
        site: &'a str = Site,
        user: &'a str = User,
        task_id: &'a str = TaskId,
        slot: Option<i64> = Timestamp.Histogram(TIME_BUCKET_SECONDS),
    }
    metrics { first: Option<i64> = Min(Timestamp) }
});

outcome_group!(HostSlot<'a> {
    by {
        site: &'a str = Site,
        user: &'a str = User,
        task_id: &'a str = TaskId,
        host: Option<&'a str> = Host,
        slot: Option<i64> = Timestamp.Histogram(TIME_BUCKET_SECONDS),
    }
    metrics { first: Option<i64> = Min(Timestamp) }
});

outcome_group!(TaskAtSite<'a> {
    by { site: Option<&'a str> = Site, task_id: Option<&'a str> = TaskId }
});

group_type! {
    struct HostFailures<'a> {
        by { host: Option<&'a str> = Host }
    }
}

group_type! {
    struct UserWithError<'a> {
        by { template: Option<u32> = ErrorTemplate, site: Option<&'a str> = Site, user: &'a str = User }
    }
}

#[derive(Default)]
struct ControlsBuilder {
    controls: Controls,
    failures_by_task: BTreeMap<String, u64>,
}

impl ControlsBuilder {
    /// Sets the `failure` of `tally` from `outcome`, and adds it.
    fn add(&mut self, outcome: Outcome, mut tally: ControlCount) {
        match outcome {
            Outcome::Success => {}
            Outcome::Failure(signature) => {
                tally.failure = Some(signature);
                *self.failures_by_task.entry(tally.task.into()).or_default() += tally.count;
            }
            Outcome::Unrelated => return,
        }
        self.controls.add(tally);
    }
}

impl AnonymousQueries<'_> {
    async fn many_groups<G: GroupType>(&self, query: GroupQuery<G>) -> Result<TableGroups<G>> {
        Ok(TableGroups::new(self.context().table_in(&self.0.scope, query.aggregation).await?))
    }

    /// Counts the outcomes of `rows` by site and time slot, and also by machine for `own_hosts` and the failing
    /// machines.
    ///
    /// The loops run in `block_in_place`: 2 million groups would stall this Tokio worker.
    async fn count_outcomes(&self, rows: Filter, own_hosts: &BTreeSet<&str>) -> Result<Controls> {
        let queries = &self.0;
        let by_host = queries.aggregate(HostFailures::query(rows.clone().and(is_failure()))).await?;
        let failing = by_host.iter().filter(|group| group.count >= MIN_HOST_FAILURES);
        let failing = failing.filter_map(|group| Some((group.host?, group.count)));
        let hosts = Filter::one_of(Field::Host, own_hosts | &largest(failing, MAX_HOSTS).collect());

        let mut builder = ControlsBuilder::default();
        let at_sites = self.many_groups(SiteSlot::query(rows.clone())).await?;
        block_in_place(|| {
            for group in at_sites.iter() {
                let SiteSlot { site, user, task_id: task, first: Some(at), count, .. } = group else { continue };
                builder.add(group.outcome(), ControlCount { site, host: None, user, task, at, failure: None, count });
            }
            drop(at_sites);
        });
        let on_hosts = self.many_groups(HostSlot::query(rows.and(hosts))).await?;
        block_in_place(|| {
            for group in on_hosts.iter() {
                let HostSlot { site, host, user, task_id: task, first: Some(at), count, .. } = group else { continue };
                builder.add(group.outcome(), ControlCount { site, host, user, task, at, failure: None, count });
            }
            drop(on_hosts);
        });

        // A task that fails at every site says nothing about one site, so the failing tasks' totals are needed too.
        let ControlsBuilder { mut controls, failures_by_task } = builder;
        let failing_tasks = largest(failures_by_task.iter().map(|(task, count)| (task.as_str(), *count)), MAX_TASKS);
        let query = TaskAtSite::query(outcomes().and(Filter::one_of(Field::TaskId, failing_tasks)));
        let totals = self.many_groups(query).await?;
        block_in_place(|| {
            for group in totals.iter() {
                let TaskAtSite { site: Some(site), task_id: Some(task), count, .. } = group else { continue };
                match group.outcome() {
                    Outcome::Success => controls.add_task_total(task, site, false, count),
                    Outcome::Failure(_) => controls.add_task_total(task, site, true, count),
                    Outcome::Unrelated => {}
                }
            }
        });
        Ok(controls)
    }
}

/// A request for the control groups at some sites, from before each site's first failure to after its last.
pub(crate) struct ControlsRequest<'a> {
    /// The failures at each site.
    pub sites: &'a BTreeMap<String, SiteFailures>,
    /// How many seconds to add before the first failure and after the last.
    pub margin: i64,
    /// The account whose own jobs are left out.
    pub user: Option<&'a str>,
}

/// The time slots to fetch, by site. A site with no entry is fetched for the whole look-back.
type Windows = BTreeMap<String, TimeWindow>;

impl ControlsRequest<'_> {
    /// Returns the sites with the most failures. The other sites get no controls.
    fn fetched_sites(&self) -> Vec<&str> {
        largest(self.sites.iter().map(|(site, failures)| (site.as_str(), failures.failures)), MAX_SITES).collect()
    }

    fn rows(&self, look_back: i64, windows: &Windows) -> Filter {
        let span_at = |site: &str| match windows.get(site) {
            Some(slots) => (slots.start() * TIME_BUCKET_SECONDS, (slots.end() + 1) * TIME_BUCKET_SECONDS - 1),
            None => {
                let SiteFailures { first, last, .. } = self.sites[site];
                let from = last.saturating_sub(look_back).max(first);
                (from.saturating_sub(self.margin), last.saturating_add(self.margin))
            }
        };
        let during = |(from, to)| Filter::Between(Field::Timestamp, from, to);
        let sites = self.fetched_sites();
        let places = sites.iter().map(|site| Filter::is(Field::Site, *site).and(during(span_at(site))));
        // The range that covers all sites lets the store skip other times at once.
        let whole_span =
            sites.iter().map(|site| span_at(site)).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        outcomes()
            .and(whole_span.map_or(Filter::NOTHING, during))
            .and(Filter::Any(places.collect()))
            .and(Filter::one_of(Field::User, self.user).negated())
    }

    /// Returns the time before which controls are missing, for each site that has failures before that time.
    fn missing_before(&self, look_back: i64) -> BTreeMap<String, UnixSeconds> {
        let fetched = self.fetched_sites();
        let mut missing = BTreeMap::new();
        for (site, failures) in self.sites {
            let start =
                if fetched.contains(&site.as_str()) { failures.last.saturating_sub(look_back) } else { i64::MAX };
            if start > failures.first {
                missing.insert(site.clone(), start);
            }
        }
        missing
    }

    /// Fetches the controls, with a shorter look-back each time that there are too many groups.
    pub(crate) async fn fetch(&self, queries: &AnonymousQueries<'_>, mut windows: Windows) -> Result<Controls> {
        if self.sites.is_empty() {
            return Ok(Controls::default());
        }
        let hosts = self.fetched_sites().into_iter().flat_map(|site| &self.sites[site].failures_by_host);
        let hosts = BTreeSet::from_iter(largest(hosts.map(|(host, count)| (host.as_str(), *count)), MAX_HOSTS));
        let mut refusal = StoreError::too_many_groups();
        for look_back in LOOK_BACKS {
            match queries.count_outcomes(self.rows(look_back, &windows), &hosts).await {
                Ok(mut controls) => {
                    controls.fetched_windows = windows;
                    controls.missing_before = self.missing_before(look_back);
                    return Ok(controls);
                }
                Err(error @ StoreError::Refused(_)) => refusal = error,
                Err(error) => return Err(error),
            }
            windows.clear();
        }
        Err(refusal)
    }

    /// Counts the other users whose jobs had the same errors as the task's, at the same sites and in the same hours.
    async fn count_users_with_errors(
        &self,
        queries: &AnonymousQueries<'_>,
        failures: &TaskFailures,
        controls: &mut Controls,
    ) -> Result<()> {
        let templates = failures.error_templates();
        if templates.is_empty() {
            return Ok(());
        }
        let same_errors =
            Filter::one_of(Field::ErrorTemplate, templates.into_iter().take(MAX_TEMPLATES).map(i64::from));
        let nearby = ControlsRequest { margin: 2 * TIME_BUCKET_SECONDS, ..*self };
        let rows = nearby.rows(SHORT_LOOK_BACK, &Windows::new()).and(same_errors);
        for group in queries.0.aggregate(UserWithError::query(rows)).await?.iter() {
            if let UserWithError { template: Some(template), site: Some(site), .. } = group {
                controls.add_user_with_error(site, template);
            }
        }
        Ok(())
    }

    /// Classifies a task's failures. If the controls cannot be fetched, the verdicts use only the task's own jobs, and
    /// say so.
    pub(crate) async fn classify(&self, queries: &AnonymousQueries<'_>, failures: &TaskFailures) -> TaskVerdicts {
        self.classify_with_controls(queries, failures).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot fetch other users' jobs for a verdict");
            let mut controls = Controls::default();
            controls.missing_before = self.sites.keys().map(|site| (site.clone(), i64::MAX)).collect();
            block_in_place(|| failures.clone().classify(&controls))
        })
    }

    /// Fetches the controls and classifies a task's failures.
    ///
    /// On a large grid the hours next to the failures usually decide the verdict, so those hours are fetched first. The
    /// time windows widen only for the sites whose verdicts need more.
    async fn classify_with_controls(
        &self,
        queries: &AnonymousQueries<'_>,
        failures: &TaskFailures,
    ) -> Result<TaskVerdicts> {
        let mut windows = Windows::new();
        if queries.count(self.rows(LONG_LOOK_BACK, &windows)).await? > FEW_ATTEMPTS {
            for site in self.fetched_sites() {
                let SiteFailures { first, last, .. } = self.sites[site];
                if PLAUSIBLE_DATES.contains(&first) && PLAUSIBLE_DATES.contains(&last) && last - first < SHORT_LOOK_BACK
                {
                    windows.insert(site.to_owned(), self.sites[site].narrow_window());
                }
            }
        }
        let mut retries = 0;
        loop {
            let mut controls = self.fetch(queries, windows.clone()).await?;
            self.count_users_with_errors(queries, failures, &mut controls).await?;
            let verdicts = block_in_place(|| failures.clone().classify(&controls));
            let needed = block_in_place(|| controls.into_windows_to_fetch());
            if needed.is_empty() {
                return Ok(verdicts);
            }
            retries += 1;
            match retries {
                1 => windows.extend(needed),
                2 => windows.retain(|site, _| !needed.contains_key(site)),
                _ => windows.clear(),
            }
        }
    }
}

//! Compares the work that a site delivered with its pledge.

use std::ops::Range;

use gridscope_schema::UnixSeconds;

/// A site's benchmark score and pledge. They apply from `since` until the site's next terms begin.
#[derive(Clone, Copy)]
pub struct PledgeTerms {
    pub since: UnixSeconds,
    pub hs23_per_core: f64,
    pub pledged_hs23: Option<f64>,
}

#[derive(Debug, PartialEq)]
pub struct DeliveredWork {
    /// The part of the interval that has passed and has a benchmark score.
    pub counted: Range<UnixSeconds>,
    pub delivered_hs23_hours: f64,
    /// The pledged work during `counted`. `None` if any part of that time has no pledge.
    pub pledged_hs23_hours: Option<f64>,
}

/// A period, split at each reporting interval's edge and at each change of the pledge terms.
pub struct PledgePeriod<'a> {
    /// The site's terms, oldest first.
    terms: &'a [PledgeTerms],
    /// The times at which the period is split, in ascending order. The terms do not change between two cuts.
    pub cuts: Vec<UnixSeconds>,
}

impl<'a> PledgePeriod<'a> {
    pub fn new(terms: &'a [PledgeTerms], interval_edges: &[UnixSeconds]) -> Self {
        let mut cuts = Vec::from_iter(interval_edges.iter().copied().chain(terms.iter().map(|terms| terms.since)));
        cuts.sort_unstable();
        cuts.dedup();
        PledgePeriod { terms, cuts }
    }

    /// Returns the work in one interval, or `None` if no part of the interval has passed and has a benchmark score.
    ///
    /// `core_seconds_from(index)` must return the usage between `cuts[index]` and the next cut.
    pub fn delivered(
        &self,
        interval: Range<UnixSeconds>,
        now: UnixSeconds,
        core_seconds_from: impl Fn(usize) -> i128,
    ) -> Option<DeliveredWork> {
        let counted = interval.start.max(self.terms.first()?.since)..interval.end.min(now);
        let mut delivered_hs23_hours = 0.0;
        let mut pledged_hs23_hours = Some(0.0);
        for (index, piece) in self.cuts.windows(2).enumerate().filter(|(_, piece)| counted.contains(&piece[0])) {
            let terms = self.terms.iter().rfind(|terms| terms.since <= piece[0])?;
            delivered_hs23_hours += core_seconds_from(index) as f64 / 3600.0 * terms.hs23_per_core;
            let hours = (piece[1].min(counted.end) - piece[0]) as f64 / 3600.0;
            pledged_hs23_hours = pledged_hs23_hours.zip(terms.pledged_hs23).map(|(sum, power)| sum + power * hours);
        }
        (!counted.is_empty()).then_some(DeliveredWork { counted, delivered_hs23_hours, pledged_hs23_hours })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    #[test]
    fn each_hour_counts_under_the_terms_that_held_in_it() {
        let terms = [
            PledgeTerms { since: HOUR, hs23_per_core: 10.0, pledged_hs23: Some(100.0) },
            PledgeTerms { since: 2 * HOUR, hs23_per_core: 20.0, pledged_hs23: Some(300.0) },
        ];
        let period = PledgePeriod::new(&terms, &[0, 10 * HOUR]);
        let work = period.delivered(0..10 * HOUR, 4 * HOUR, |_| 3600).unwrap();
        assert_eq!(
            work,
            DeliveredWork { counted: HOUR..4 * HOUR, delivered_hs23_hours: 30.0, pledged_hs23_hours: Some(700.0) }
        );
        assert_eq!(period.delivered(0..10 * HOUR, HOUR, |_| 3600), None);
    }

    #[test]
    fn a_pledge_for_only_a_part_of_the_interval_is_unknown() {
        let terms = [
            PledgeTerms { since: 0, hs23_per_core: 10.0, pledged_hs23: None },
            PledgeTerms { since: HOUR, hs23_per_core: 10.0, pledged_hs23: Some(100.0) },
        ];
        let work = PledgePeriod::new(&terms, &[0, 2 * HOUR]).delivered(0..2 * HOUR, 9 * HOUR, |_| 0).unwrap();
        assert_eq!(work.pledged_hs23_hours, None);
    }
}

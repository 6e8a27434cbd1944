//! Computes timelines of attempt counts. The count for a state is the number of attempts that have entered the state,
//! minus the number that have left it.

use std::ops::Range;

use gridscope_schema::UnixSeconds;

const MAX_MOMENTS: i64 = 200;
const DAY: i64 = 86_400;
const STEPS: [i64; 14] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, DAY];

/// The times at which a timeline has counts: multiples of a round step, and then the end of the range.
pub struct Moments {
    pub step: i64,
    times: Vec<UnixSeconds>,
}

impl Moments {
    /// Chooses the moments for a time range, which must not be empty.
    pub fn within(range: Range<UnixSeconds>) -> Moments {
        let min_step = (range.end - range.start) / MAX_MOMENTS + 1;
        let step = STEPS.into_iter().find(|step| *step >= min_step).unwrap_or((min_step / DAY + 1) * DAY);
        let multiples = (range.start.div_euclid(step)..).map(|number| number * step);
        Moments { step, times: multiples.take_while(|at| *at < range.end).chain([range.end]).collect() }
    }

    pub fn times(&self) -> &[UnixSeconds] {
        &self.times
    }

    pub fn first(&self) -> UnixSeconds {
        self.times[0]
    }

    pub fn last(&self) -> UnixSeconds {
        self.times[self.times.len() - 1]
    }

    /// Returns the number of events before each moment. `bins` has each step's start and event count, in order of time.
    pub fn cumulative(&self, bins: impl IntoIterator<Item = (UnixSeconds, u64)>) -> Vec<i64> {
        let mut bins = bins.into_iter().peekable();
        let mut sum = 0;
        let mut counts = Vec::with_capacity(self.times.len());
        for moment in &self.times {
            while let Some((_, count)) = bins.next_if(|(start, _)| start < moment) {
                sum += count as i64;
            }
            counts.push(sum);
        }
        counts
    }

    /// Returns the index of the first moment at which the jobs of a silent scheduler count as stale.
    pub fn first_stale(&self, last_reported: Option<UnixSeconds>) -> usize {
        match last_reported {
            Some(last_reported) => self.times.partition_point(|at| *at <= last_reported + self.step),
            None => self.times.len() - 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_round_and_end_with_the_range() {
        let moments = Moments::within(1003..2001);
        assert_eq!((moments.step, moments.first(), moments.last()), (5, 1000, 2001));
        assert!(Moments::within(0..3000 * DAY).times().len() <= MAX_MOMENTS as usize + 1);
    }

    #[test]
    fn an_event_counts_from_the_next_moment_on() {
        assert_eq!(Moments::within(10..14).cumulative([(3, 2), (11, 5)]), [2, 2, 7, 7, 7]);
    }
}

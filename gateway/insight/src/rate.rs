//! Failure rates, and the statistical tests that say how much a small sample proves.

/// The fraction of failed attempts above which a failure rate is bad.
pub(crate) const BAD_FRACTION: f64 = 0.2;
/// The fewest failures for which a host can be called broken.
pub(crate) const MIN_HOST_FAILURES: f64 = 5.0;
/// The p-value below which a host is called broken. It is strict because many hosts are tested in many windows.
pub(crate) const HOST_P_VALUE: f64 = 1e-4;

/// A number of failures out of a number of attempts. The counts can be scaled down, so they need not be whole.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FailureRate {
    pub failed: f64,
    /// The number of attempts that succeeded or failed.
    pub ended: f64,
}

impl std::ops::Add for FailureRate {
    type Output = FailureRate;

    fn add(self, other: FailureRate) -> FailureRate {
        FailureRate { failed: self.failed + other.failed, ended: self.ended + other.ended }
    }
}

impl std::ops::AddAssign for FailureRate {
    fn add_assign(&mut self, other: FailureRate) {
        *self = *self + other;
    }
}

impl std::iter::Sum for FailureRate {
    fn sum<I: Iterator<Item = FailureRate>>(rates: I) -> FailureRate {
        rates.fold(FailureRate::default(), |sum, rate| sum + rate)
    }
}

impl FailureRate {
    /// Returns the rate of `count` attempts that all failed.
    pub fn all_failed(count: f64) -> FailureRate {
        FailureRate { failed: count, ended: count }
    }

    /// Returns the rate of `count` attempts that all succeeded.
    pub fn all_succeeded(count: f64) -> FailureRate {
        FailureRate { failed: 0.0, ended: count }
    }

    /// Returns the rate of `count` attempts that all had the same outcome.
    pub fn from_outcome(has_failed: bool, count: f64) -> FailureRate {
        if has_failed { FailureRate::all_failed(count) } else { FailureRate::all_succeeded(count) }
    }

    /// Subtracts some of the attempts. Neither count goes below zero.
    pub fn without(self, part: FailureRate) -> FailureRate {
        FailureRate { failed: (self.failed - part.failed).max(0.0), ended: (self.ended - part.ended).max(0.0) }
    }

    pub fn succeeded(self) -> f64 {
        self.ended - self.failed
    }

    /// Returns the fraction of the attempts that failed, or 0 if there are no attempts.
    pub fn fraction(self) -> f64 {
        if self.ended > 0.0 { self.failed / self.ended } else { 0.0 }
    }

    /// Scales the counts down to at most `max_attempts` attempts, keeping the fraction.
    pub fn capped(self, max_attempts: f64) -> FailureRate {
        let scale = (max_attempts / self.ended).min(1.0);
        FailureRate { failed: self.failed * scale, ended: self.ended * scale }
    }

    /// Returns the lower and upper bounds of the fraction's 95 % Wilson interval.
    pub fn wilson_interval(self) -> (f64, f64) {
        const Z: f64 = 1.96;
        if self.ended <= 0.0 {
            return (0.0, 1.0);
        }
        let fraction = self.fraction();
        let count = self.ended;
        let spread = Z * (fraction * (1.0 - fraction) / count + Z * Z / (4.0 * count * count)).sqrt();
        let centre = fraction + Z * Z / (2.0 * count);
        let divisor = 1.0 + Z * Z / count;
        ((centre - spread) / divisor, (centre + spread) / divisor)
    }

    /// Returns the lower bound of the Wilson interval.
    pub fn lower_bound(self) -> f64 {
        let (lower, _) = self.wilson_interval();
        lower
    }

    /// Returns the upper bound of the Wilson interval.
    pub fn upper_bound(self) -> f64 {
        let (_, upper) = self.wilson_interval();
        upper
    }

    /// Whether there are at least three failures, and the whole Wilson interval is above `BAD_FRACTION`.
    pub fn is_bad(self) -> bool {
        self.failed >= 3.0 && self.lower_bound() > BAD_FRACTION
    }

    /// Whether the whole Wilson interval is below `BAD_FRACTION`. A small sample is neither good nor bad.
    pub fn is_good(self) -> bool {
        self.upper_bound() < BAD_FRACTION
    }

    /// Whether at least three attempts failed, and at least half of all attempts.
    pub(crate) fn is_mostly_failing(self) -> bool {
        self.failed >= 3.0 && self.fraction() >= 0.5
    }

    /// Whether a task with this rate in one place fails about as often `elsewhere`, which clears the place.
    pub(crate) fn is_similar_to(self, elsewhere: FailureRate) -> bool {
        elsewhere.failed >= 3.0 && elsewhere.fraction() > (0.6 * self.fraction()).max(BAD_FRACTION / 2.0)
    }

    /// Whether this rate is several times that of `other`, beyond any doubt.
    pub(crate) fn is_far_worse_than(self, other: FailureRate) -> bool {
        self.fraction() > 4.0 * other.fraction() && self.p_value_against(other) < 1e-4
    }

    /// Returns the probability of this many failures or more, if the true rate is no worse than that of `baseline`.
    ///
    /// This is Fisher's exact test, because the baseline is itself only a sample.
    pub fn p_value_against(self, baseline: FailureRate) -> f64 {
        if self.fraction() <= baseline.fraction() {
            return 1.0;
        }
        let failures = self.failed.round();
        let attempts = self.ended.round();
        let all_failures = failures + baseline.failed.round();
        let all_attempts = attempts + baseline.ended.round();
        let probability_of = |failures: f64| {
            let log_failure_choices = log_binomial(all_failures, failures);
            let log_success_choices = log_binomial(all_attempts - all_failures, attempts - failures);
            (log_failure_choices + log_success_choices - log_binomial(all_attempts, attempts)).exp()
        };
        let max_failures = attempts.min(all_failures);
        let terms = (failures as u64..=max_failures as u64).map(|failures| probability_of(failures as f64));
        // Each term is smaller than the one before, so the sum can stop at the first negligible term.
        terms.take_while(|term| *term > 1e-30).sum::<f64>().min(1.0)
    }
}

/// Returns the logarithm of the number of ways to choose `k` out of `n`.
fn log_binomial(n: f64, k: f64) -> f64 {
    log_factorial(n) - log_factorial(k) - log_factorial(n - k)
}

/// Approximates the logarithm of `n!` by Stirling's series.
fn log_factorial(n: f64) -> f64 {
    if n < 2.0 { 0.0 } else { n * n.ln() - n + (std::f64::consts::TAU * n).ln() / 2.0 + 1.0 / (12.0 * n) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_samples_are_neither_bad_nor_good() {
        let rate = |failed, ended| FailureRate { failed, ended };
        assert!(rate(3.0, 5.0).is_bad() && !rate(3.0, 6.0).is_bad() && !rate(2.0, 2.0).is_bad());
        assert!(rate(0.0, 16.0).is_good() && !rate(0.0, 15.0).is_good());
        // Of the 70 ways to pick four attempts out of eight, 17 include at least three of the four failures.
        assert!((rate(3.0, 4.0).p_value_against(rate(1.0, 4.0)) - 17.0 / 70.0).abs() < 1e-3);
        assert!(rate(9.0, 9.0).p_value_against(FailureRate::default()) > 0.99);
    }
}

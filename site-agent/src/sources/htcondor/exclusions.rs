//! The jobs that a site's `exclude` leaves out.

use std::collections::BTreeSet;

use classad::{Ad, Context, Expr, Value};

/// A job for which the expression cannot be worked out stays at the site too. `None` where it is undefined.
pub fn verdict(expression: &Expr, ad: &Ad) -> Option<bool> {
    match Context::new(ad).evaluate(expression) {
        Ok(Value::Undefined) => None,
        Ok(Value::Error) | Err(_) => Some(true),
        Ok(value) => Some(value.is_true()),
    }
}

#[derive(Default)]
pub struct Exclusions {
    /// The ids of those that are queued, and of their clusters, which a census must not name.
    pub queued: BTreeSet<(u64, Option<u64>)>,
    ads: u64,
    left_out: u64,
    undefined: u64,
    has_told: bool,
}

impl Exclusions {
    /// Returns whether the job is left out.
    pub fn judge(&mut self, expression: &Expr, ad: &Ad, (cluster, proc): (u64, u64), is_queued: bool) -> bool {
        let verdict = verdict(expression, ad);
        let is_left_out = verdict == Some(true);
        self.ads += 1;
        self.left_out += u64::from(is_left_out);
        self.undefined += u64::from(verdict.is_none());
        for id in [(cluster, None), (cluster, Some(proc))].into_iter().filter(|_| is_queued) {
            _ = if is_left_out { self.queued.insert(id) } else { self.queued.remove(&id) };
        }
        is_left_out
    }

    /// A misspelt name is undefined, and would otherwise let everything through without a word.
    pub fn tell_once(&mut self) {
        let Exclusions { ads, left_out, undefined, .. } = *self;
        if ads == 0 || std::mem::replace(&mut self.has_told, true) {
            return;
        }
        if undefined == ads {
            tracing::warn!(ads, "`exclude` was undefined for every ad so far, and left none out: is a name misspelt?");
        } else {
            tracing::info!(ads, left_out, undefined, "applied `exclude`");
        }
    }
}

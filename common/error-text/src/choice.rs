//! Picks the error that made the job fail: the last error of the highest rank, or the earlier error that led to it.

use crate::candidates::{self, Candidate};
use crate::catalogue::Catalogue;
use crate::entries::Rank;
use crate::lines::Lines;

/// The score of an error that needs no comparison with the run's other files.
pub const CONCLUSIVE_SCORE: i64 = 100;
/// The most lines of ordinary output between an error and a later error that follows from it.
const MAX_CAUSE_DISTANCE: usize = 20;
/// The same, where any error at all may be the cause.
const MAX_ADJACENT_DISTANCE: usize = 2;

pub struct Choice<'a> {
    pub candidate: Candidate<'a>,
    /// How likely the error is to be why the job failed. Only comparisons of scores mean anything.
    pub score: i64,
}

/// Counts the lines of ordinary output between two lines. Such output shows that the job went on after an error.
struct Distances {
    /// For each line, the number of ordinary lines before it. The last element is the total.
    ordinary_before: Vec<usize>,
}

impl Distances {
    fn new(lines: &Lines, candidates: &[Candidate]) -> Distances {
        let mut is_ordinary: Vec<bool> =
            lines.all.iter().map(|line| line.indent < 2 && !line.text.is_empty()).collect();
        for candidate in candidates {
            is_ordinary[candidate.first_line..=candidate.last_line].fill(false);
        }
        let mut ordinary_before = vec![0];
        let mut count = 0;
        for is_ordinary in is_ordinary {
            count += usize::from(is_ordinary);
            ordinary_before.push(count);
        }
        Distances { ordinary_before }
    }

    fn between(&self, earlier: &Candidate, later: &Candidate) -> usize {
        self.ordinary_before[later.first_line].saturating_sub(self.ordinary_before[earlier.last_line])
    }

    fn to_end(&self, candidate: &Candidate) -> usize {
        self.ordinary_before[self.ordinary_before.len() - 1] - self.ordinary_before[candidate.last_line]
    }
}

pub fn choose<'a>(catalogue: &'a Catalogue, lines: &Lines) -> Option<Choice<'a>> {
    let mut candidates = candidates::find(catalogue, lines);
    let distances = Distances::new(lines, &candidates);
    let scores = candidates.iter().map(|candidate| score(candidate, distances.to_end(candidate) as i64));
    // Of equal scores, `max_by_key` returns the last.
    let (mut chosen, mut score) = scores.enumerate().max_by_key(|(_, score)| *score).filter(|(_, score)| *score > 0)?;
    while let Some(cause) = candidates[..chosen].iter().rposition(|earlier| {
        let later = &candidates[chosen];
        leads_to(earlier, later, distances.between(earlier, later))
    }) {
        chosen = cause;
    }
    let candidate = candidates.swap_remove(chosen);
    // The cause of a follow-on error may be in another file.
    if candidate.class.is_some_and(|class| class.caused_by.iter().any(|name| rank_named(name).is_some())) {
        score = score.min(CONCLUSIVE_SCORE - 1);
    }
    Some(Choice { candidate, score })
}

/// Scores a candidate that `distance` lines of ordinary output follow. With a score of 0 or less, it is no error.
fn score(candidate: &Candidate, distance: i64) -> i64 {
    let is_known = candidate.class.is_some() || candidate.frame.is_some();
    match candidate.rank {
        Rank::Scheduler => 2 * CONCLUSIVE_SCORE,
        Rank::Fatal => CONCLUSIVE_SCORE,
        Rank::Error if is_known => (60 - distance).max(5),
        Rank::Error => 60 - distance,
        Rank::Hint => 45 - 5 * distance,
        Rank::Wrapper if candidate.frame.is_some() => 16,
        Rank::Wrapper => 15,
        Rank::Harmless => 0,
    }
}

/// Returns the rank that a name in `caused_by` stands for, if the name is not a class's.
pub fn rank_named(name: &str) -> Option<Rank> {
    match name {
        "fatal" => Some(Rank::Fatal),
        "error" => Some(Rank::Error),
        _ => None,
    }
}

/// Whether `later` is likely to be only a consequence of `earlier`.
fn leads_to(earlier: &Candidate, later: &Candidate, distance: usize) -> bool {
    if earlier.rank < Rank::Error || distance > MAX_CAUSE_DISTANCE {
        return false;
    }
    let Some(class) = later.class else {
        // A script's own summary, such as "ERROR: the download failed", says less than the error just before it.
        let is_known = earlier.class.is_some_and(|class| !class.often_harmless) || earlier.rank >= Rank::Fatal;
        return later.rank <= Rank::Error && later.frame.is_none() && is_known && distance == 0;
    };
    class.caused_by.iter().any(|name| match rank_named(name) {
        Some(Rank::Error) => distance <= MAX_ADJACENT_DISTANCE,
        Some(rank) => earlier.rank >= rank,
        None => earlier.class.is_some_and(|earlier_class| {
            let is_close = earlier.rank >= later.rank && distance <= MAX_ADJACENT_DISTANCE;
            earlier_class.name() == name && (is_close || !earlier_class.often_harmless)
        }),
    })
}

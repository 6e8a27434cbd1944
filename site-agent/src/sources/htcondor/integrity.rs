//! Detects job ads that are well-formed but incomplete, as a crash or a full disk leaves them in a history file.

use std::collections::HashSet;

use classad::{Ad, Syntax};

/// The attributes that every complete job ad has.
const REQUIRED_ATTRIBUTES: [&str; 4] = ["ClusterId", "ProcId", "Owner", "JobStatus"];
/// The attributes whose values tell one job from another.
const ID_ATTRIBUTES: [&str; 3] = ["ClusterId", "ProcId", "GlobalJobId"];
/// The fewest attributes that count as a second ad.
const MIN_SECOND_AD_ATTRIBUTES: usize = 20;

/// One `name = value` line of an ad.
struct Line<'a> {
    /// The name in lower case.
    name: Vec<u8>,
    value: &'a [u8],
}

impl Line<'_> {
    fn has_name(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.as_bytes())
    }
}

/// Returns the position of the attribute at which a second, complete ad begins inside `ad`.
///
/// Two ads are read as one when the first was cut short and lost its banner.
pub fn find_second_ad(ad: &Ad) -> Option<usize> {
    if ad.repeats() == 0 || ad.syntax() != Syntax::Old {
        return None;
    }
    let lines: Vec<Line> = ad.written().map(|(name, value)| Line { name: name.to_ascii_lowercase(), value }).collect();
    let mut names = HashSet::new();
    let first_repeat = lines.iter().position(|line| !names.insert(&line.name))?;
    let sorted_start = start_of_sorted_tail(&lines, first_repeat);
    let start = sorted_start.unwrap_or(first_repeat);
    let (first, second) = lines.split_at(start);

    let second_is_complete = second.len() >= first.len()
        || REQUIRED_ATTRIBUTES.iter().all(|name| second.iter().any(|line| line.has_name(name)));
    if !second_is_complete || second.len() < MIN_SECOND_AD_ATTRIBUTES {
        return None;
    }
    // `ad.text` gives the last value of an attribute, which is the second ad's.
    let has_other_id =
        |line: &Line| ID_ATTRIBUTES.iter().any(|name| line.has_name(name) && ad.text(name) != Some(line.value));
    let is_other_job = first.iter().any(has_other_id);
    // Old versions of HTCondor repeat a few of a cluster's attributes in a job's ad. A second ad repeats nearly all
    // attributes, except its own first attribute if that is glued to the line that was cut.
    let repeats_nearly_all = (ad.repeats() + 1) * 5 >= first.len() * 4;
    let looks_like_two_ads = first.len() >= 3 && (repeats_nearly_all || sorted_start.is_some());
    (is_other_job || looks_like_two_ads).then_some(start)
}

/// Returns the position, up to `first_repeat`, at which the order of names restarts and then holds to the end.
///
/// Recent versions of HTCondor sort an ad's attributes by name, so a second ad begins at that position.
fn start_of_sorted_tail(lines: &[Line], first_repeat: usize) -> Option<usize> {
    let start = (1..=first_repeat).rfind(|&position| lines[position - 1].name >= lines[position].name)?;
    lines[start..].is_sorted_by(|earlier, later| earlier.name < later.name).then_some(start)
}

/// Returns an ad with the attributes of `ad` from position `start` on.
pub fn attributes_from(ad: &Ad, start: usize) -> Ad {
    let mut tail = Ad::new(ad.syntax());
    for (name, value) in ad.written().skip(start) {
        // A part of an ad cannot exceed the limits that the whole ad met.
        _ = tail.insert(name, value);
    }
    tail
}

/// Attributes that a schedd gives every job. In an unsorted history file they are scattered through the ad.
const ROUTINE_ATTRIBUTES: [&str; 15] = [
    "CommittedSlotTime",
    "CommittedSuspensionTime",
    "CumulativeSuspensionTime",
    "CurrentHosts",
    "In",
    "JobNotification",
    "JobPrio",
    "LastSuspensionTime",
    "LeaveJobInQueue",
    "MaxHosts",
    "MinHosts",
    "NumRestarts",
    "NumSystemHolds",
    "Rank",
    "TotalSuspensions",
];

/// Detects ads that have lost their end, by comparing each ad with its banner and with the previous ad.
#[derive(Default)]
pub struct TruncationDetector {
    /// How many of the [`ROUTINE_ATTRIBUTES`] the previous ad had.
    previous_routine_count: usize,
    previous_had_user: bool,
}

impl TruncationDetector {
    /// Checks the next ad of a stream. `is_terminated` says whether anything but the end of the stream ended the ad.
    pub fn is_truncated(&mut self, ad: &Ad, banner: Option<&[u8]>, is_terminated: bool) -> bool {
        let routine_count = ROUTINE_ATTRIBUTES.iter().filter(|name| ad.contains(name)).count();
        let previous_routine_count = std::mem::replace(&mut self.previous_routine_count, routine_count);
        let previous_had_user = std::mem::replace(&mut self.previous_had_user, ad.contains("User"));

        let all = ROUTINE_ATTRIBUTES.len();
        let has_lost_routine_attributes =
            routine_count > 0 && previous_routine_count == all && routine_count * 3 <= all * 2;
        if has_lost_routine_attributes && ad.written().len() >= 2 * all && !is_sorted(ad) {
            return true;
        }
        if let Some(banner) = banner
            && (lacks_owner_in_banner(ad, banner) || (routine_count > 0 && lacks_value_in_banner(ad, banner)))
        {
            return true;
        }
        (previous_had_user || !is_terminated) && ends_before_user(ad)
    }
}

fn is_sorted(ad: &Ad) -> bool {
    ad.written().map(|(name, _)| name.to_ascii_lowercase()).is_sorted()
}

/// Returns whether `ad` is a sorted ad that stops before `User`, one of the last attributes of every job.
fn ends_before_user(ad: &Ad) -> bool {
    !ad.contains("User")
        && ad.contains("CondorVersion")
        && is_sorted(ad)
        && ad.written().last().is_some_and(|(name, _)| name.to_ascii_lowercase().as_slice() < b"user".as_slice())
}

fn contains(banner: &[u8], text: &str) -> bool {
    memchr::memmem::find(banner, text.as_bytes()).is_some()
}

/// Returns whether the banner names an owner, and the ad does not.
fn lacks_owner_in_banner(ad: &Ad, banner: &[u8]) -> bool {
    // For an ad that really has no owner, the schedd writes a question mark in the banner.
    !ad.contains("Owner") && !ad.contains("User") && contains(banner, " Owner") && !contains(banner, "\"?\"")
}

/// Returns whether the banner has a job id or a completion date that the ad lacks.
fn lacks_value_in_banner(ad: &Ad, banner: &[u8]) -> bool {
    let is_only_in_banner = |name: &str, banner_text: &str| !ad.contains(name) && contains(banner, banner_text);
    is_only_in_banner("ClusterId", "ClusterId = ")
        || is_only_in_banner("ProcId", "ProcId = ")
        || (is_only_in_banner("CompletionDate", "CompletionDate = 1") && ad.text("JobStatus") == Some(b"4"))
}

//! Finds job ads that are well-formed but not whole, as a crash or a full disk leaves them in a history file.

use classad::{Ad, Syntax};

/// Where a second, whole ad begins inside `ad`: the first was cut short and lost its banner.
pub fn splice(ad: &Ad) -> Option<usize> {
    const WHOLE_AD: [&str; 4] = ["ClusterId", "ProcId", "Owner", "JobStatus"];
    if ad.repeats() == 0 || ad.syntax() != Syntax::Old {
        return None;
    }
    let lines: Vec<(Vec<u8>, &[u8])> = ad.written().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
    let mut seen = std::collections::HashSet::new();
    let first_repeat = lines.iter().position(|(name, _)| !seen.insert(name))?;
    // Recent versions sort an ad's names, so the second ad begins where the order falls.
    let is_sorted = |part: &[(Vec<u8>, &[u8])]| part.is_sorted_by(|a, b| a.0 < b.0);
    let sorted_start =
        (1..=first_repeat).rfind(|at| lines[at - 1].0 >= lines[*at].0).filter(|at| is_sorted(&lines[*at..]));
    let start = sorted_start.unwrap_or(first_repeat);
    let is_other_job = lines[..start].iter().any(|(name, value)| {
        [&b"clusterid"[..], b"procid", b"globaljobid"].contains(&name.as_slice())
            && ad.text(&String::from_utf8_lossy(name)) != Some(value)
    });
    let is_whole = lines.len() - start >= start
        || WHOLE_AD
            .iter()
            .all(|wanted| lines[start..].iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())));
    // Old versions repeat a few of a cluster's names in its job's ad. Another ad repeats nearly all, but for
    // its first, if that is glued to the line that was cut.
    let repeats_all = (ad.repeats() + 1) * 5 >= start * 4;
    (is_whole && lines.len() - start >= 20 && (is_other_job || (start >= 3 && (repeats_all || sorted_start.is_some()))))
        .then_some(start)
}

/// The attributes of `ad` from position `start` on.
pub fn tail(ad: &Ad, start: usize) -> Ad {
    let mut tail = Ad::new(ad.syntax());
    // A part of an ad is within the limits of the whole.
    ad.written().skip(start).for_each(|(name, value)| _ = tail.insert(name, value));
    tail
}

/// Dull attributes that a schedd gives every job. In a history file they lie scattered through the ad.
const ROUTINE: [&str; 15] = [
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

/// Finds ads that have lost their end, by comparing each with its banner and with the ad before it.
#[derive(Default)]
pub struct CutDetector {
    routine_attributes: usize,
    had_user: bool,
}

impl CutDetector {
    pub fn is_cut(&mut self, ad: &Ad, banner: Option<&[u8]>, is_terminated: bool) -> bool {
        let routine = ROUTINE.iter().filter(|name| ad.contains(name)).count();
        let before =
            std::mem::replace(self, CutDetector { routine_attributes: routine, had_user: ad.contains("User") });
        let lacks_many = routine > 0 && before.routine_attributes == ROUTINE.len() && routine * 3 <= ROUTINE.len() * 2;
        let names = || ad.written().map(|(name, _)| name.to_ascii_lowercase());
        let ends_before_user = || !ad.contains("User") && ad.contains("CondorVersion") && names().is_sorted();
        (lacks_many && ad.written().len() >= 2 * ROUTINE.len() && !names().is_sorted())
            || banner.is_some_and(|banner| lacks_owner_that_banner_has(ad, banner))
            || banner.is_some_and(|banner| routine > 0 && lacks_what_banner_has(ad, banner))
            || ((before.had_user || !is_terminated)
                && ends_before_user()
                && names().last().is_some_and(|last| last[..] < b"user"[..]))
    }
}

fn lacks_owner_that_banner_has(ad: &Ad, banner: &[u8]) -> bool {
    let banner_has = |text: &str| memchr::memmem::find(banner, text.as_bytes()).is_some();
    // The schedd writes a question mark for an ad that has none.
    !ad.contains("Owner") && !ad.contains("User") && banner_has(" Owner") && !banner_has("\"?\"")
}

fn lacks_what_banner_has(ad: &Ad, banner: &[u8]) -> bool {
    let banner_has = |start: &str| memchr::memmem::find(banner, start.as_bytes()).is_some();
    [("ClusterId", "ClusterId = "), ("ProcId", "ProcId = "), ("CompletionDate", "CompletionDate = 1")].iter().any(
        |(name, in_banner)| {
            !ad.contains(name)
                && banner_has(in_banner)
                && (*name != "CompletionDate" || ad.text("JobStatus") == Some(b"4"))
        },
    )
}

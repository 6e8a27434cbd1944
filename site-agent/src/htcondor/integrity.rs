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
    // Old versions repeat a few of a cluster's names in its job's ad. Another ad repeats nearly all.
    let repeats_all = ad.repeats() * 5 >= start * 4;
    (is_whole && lines.len() - start >= 20 && (is_other_job || repeats_all || sorted_start.is_some())).then_some(start)
}

/// The attributes of `ad` from position `start` on.
pub fn tail(ad: &Ad, start: usize) -> Ad {
    let mut tail = Ad::new(ad.syntax());
    // A part of an ad is within the limits of the whole.
    ad.written().skip(start).for_each(|(name, value)| _ = tail.insert(name, value));
    tail
}

/// Whether a schedd wrote this ad in sorted order, and it stops short of `User`, which it should have.
pub fn stops_short(ad: &Ad, should_have_user: bool) -> bool {
    let names = || ad.written().map(|(name, _)| name.to_ascii_lowercase());
    should_have_user
        && !ad.contains("User")
        && ad.contains("CondorVersion")
        && names().last().is_some_and(|last| last.as_slice() < &b"user"[..])
        && names().is_sorted()
}

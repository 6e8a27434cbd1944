//! Slurm's lists of hosts and numbers, such as `r[1-2]n[08-10],gpu1` and `0-297:3`.

use std::net::IpAddr;

/// The most names that one list may stand for.
pub const MAX_HOSTS: usize = 100_000;
const LONGEST_NAME: usize = 255;
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// The parts between the commas that are outside brackets.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let divides = move |c: char| {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        c == ',' && depth <= 0
    };
    list.split(divides).map(str::trim).filter(|part| !part.is_empty())
}

/// `FIRST[-LAST[:STRIDE]]`, with the width to which its numbers are padded.
fn range(text: &str) -> Option<(impl ExactSizeIterator<Item = u32> + Clone, usize)> {
    let (ends, stride) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = ends.split_once('-').unwrap_or((ends, ends));
    let (from, to, stride): (u32, u32, usize) = (first.parse().ok()?, last.parse().ok()?, stride.parse().ok()?);
    (from <= to && stride > 0).then_some(())?;
    Some(((from..to.checked_add(1)?).step_by(stride), first.len()))
}

fn padded_numbers(list: &str, most: usize) -> Result<Vec<(u32, usize)>, String> {
    let mut all = Vec::new();
    for part in list.split(',') {
        let (numbers, width) = range(part.trim()).ok_or_else(|| format!("{part:?} is not a number or a range"))?;
        if numbers.len() > most - all.len() {
            return Err(format!("the list stands for more than {most}"));
        }
        all.extend(numbers.map(|number| (number, width)));
    }
    Ok(all)
}

/// The numbers of `0-3,8,10-20:5`, if they are at most `most`.
pub fn numbers(list: &str, most: usize) -> Result<Vec<u32>, String> {
    Ok(padded_numbers(list, most)?.into_iter().map(|(number, _)| number).collect())
}

pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    let too_many = || format!("the host list stands for more than {MAX_HOSTS} hosts, or for names that are too long");
    for mut rest in split(list) {
        let mut names = vec![String::new()];
        while !rest.is_empty() {
            let (text, bracket) = rest.split_once('[').map_or((rest, None), |(text, after)| (text, Some(after)));
            let (numbers, after) = match bracket.map(|bracket| bracket.split_once(']')) {
                Some(Some((inside, after))) => (padded_numbers(inside, MAX_HOSTS)?, after),
                None if !text.contains(']') => (Vec::new(), ""),
                _ => return Err("the host list has a bracket without its partner".into()),
            };
            let count = names.len() * numbers.len().max(1);
            let longest = names.iter().map(String::len).max().unwrap_or(0)
                + text.len()
                + numbers.iter().map(|(_, width)| *width).max().unwrap_or(0);
            bytes += count * longest;
            if all.len() + count > MAX_HOSTS || longest > LONGEST_NAME || bytes > MAX_EXPANDED_BYTES {
                return Err(too_many());
            }
            let endings: Vec<String> = match numbers.is_empty() {
                true => vec![text.into()],
                false => numbers.iter().map(|(number, width)| format!("{text}{number:0width$}")).collect(),
            };
            names = names.iter().flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}"))).collect();
            rest = after;
        }
        all.extend(names);
    }
    Ok(all)
}

/// A short list that expands to these names, in this order.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let parts = |name: &'a str| name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let names: Vec<(&str, &str)> = names.into_iter().map(parts).collect();
    let is_number = |digits: &str| (1..10).contains(&digits.len());
    let is_next = |a: &str, b: &str| a.len() == b.len() && a.parse::<u32>().map(|a| a + 1) == b.parse();
    let family = |family: &[(&str, &str)]| {
        let [(prefix, _), _, ..] = family else { return [family[0].0, family[0].1].concat() };
        let range = |run: &[(&str, &str)]| match run {
            [first, .., last] => format!("{}-{}", first.1, last.1),
            _ => run[0].1.to_owned(),
        };
        format!("{prefix}[{}]", Vec::from_iter(family.chunk_by(|a, b| is_next(a.1, b.1)).map(range)).join(","))
    };
    Vec::from_iter(names.chunk_by(|a, b| a.0 == b.0 && is_number(a.1) && is_number(b.1)).map(family)).join(",")
}

/// How a machine is known within its site. Schedulers and collectors differ on whether to add the domain.
pub fn short_name(host: &str) -> String {
    if host.parse::<IpAddr>().is_ok() { host } else { host.split('.').next().unwrap_or(host) }.to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_expands_them() {
        for line in include_str!("../../tests/slurm/captures/hostlist.txt").lines() {
            let (list, names) = line.split_once(' ').unwrap();
            assert_eq!(expand(list).unwrap().join(" "), names);
            assert_eq!(expand(&compress(names.split(' '))).unwrap().join(" "), names);
        }
        assert_eq!(compress(["n01", "n02", "n04", "login"]), "n[01-02,04],login");
        assert_eq!(numbers("0-297:3", 100).unwrap().len(), 100);
    }

    #[test]
    fn a_list_that_is_broken_or_vast_is_refused() {
        for list in ["n[1-", "n1]", "n[3-1]", "n[]", "n[0-4294967294]", "a[1-999]b[1-999]", "n[1-9:0]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }
}

//! Durations, sizes and lists of resources, as Slurm writes them.

use gridscope_schema::hostlist;

const MIB: i64 = 1 << 20;

pub fn is_missing(text: &str) -> bool {
    const WORDS: [&str; 16] = [
        "",
        "unknown",
        "none",
        "n/a",
        "(null)",
        "none assigned",
        "unlimited",
        "infinite",
        "partition_limit",
        "invalid",
        "not_set",
        "0?",
        "na",
        "nan",
        "nat",
        "null",
    ];
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A whole number, also as a spreadsheet or a data frame saves it: `8.0`, `1.024` or `1,024`. `2.000` could be either.
pub fn whole(text: &str) -> Option<i64> {
    if is_digits(text) {
        return Some(text.parse().unwrap_or(i64::MAX));
    }
    let groups: Vec<&str> = text.split(['.', ',', '\'', ' ', '\u{a0}', '\u{202f}']).collect();
    let (first, rest) = groups.split_first().filter(|_| groups.iter().all(|group| is_digits(group)))?;
    let is_grouped = first.len() <= 3 && !first.starts_with('0') && rest.iter().all(|group| group.len() == 3);
    let has_decimals = text.contains(['.', ',']) && matches!(rest, [zeros] if zeros.bytes().all(|byte| byte == b'0'));
    match (is_grouped, has_decimals) {
        (true, false) => groups.concat().parse().ok(),
        (false, true) => first.parse().ok(),
        _ => None,
    }
}

/// `[D-][HH:]MM:SS[.mmm]`
pub fn millis(text: &str) -> Option<i64> {
    let part = |text: &str| text.parse::<u32>().ok().map(i64::from);
    // A data frame writes `1 days 02:00:00`.
    let (days, rest) = ["-", " days ", " day, ", " days, "].iter().find_map(|mark| text.split_once(mark)).unzip();
    let rest = rest.unwrap_or(text);
    let (rest, fraction) = rest.split_once(['.', ',']).unwrap_or((rest, ""));
    let [hours, minutes, seconds] = match rest.split(':').map(part).collect::<Option<Vec<_>>>()?[..] {
        [hours, minutes, seconds] => [hours, minutes, seconds],
        [hours, minutes] if days.is_some() => [hours, minutes, 0],
        [minutes, seconds] => [0, minutes, seconds],
        _ => return None,
    };
    let seconds = ((days.map_or(Some(0), part)? * 24 + hours) * 60 + minutes) * 60 + seconds;
    Some(seconds * 1000 + part(format!("{fraction:0<3}").get(..3)?)?)
}

/// In bytes, however large. Suffixes are powers of 1024. `plain` is the unit of a number that has none.
pub fn size(text: &str, plain: i64) -> Option<f64> {
    let Some(power) = "KMGTP".find(text.chars().last()?.to_ascii_uppercase()) else {
        let number = whole(text).map(|number| number as f64).or_else(|| text.parse().ok())?;
        return Some(number * plain as f64);
    };
    Some(text[..text.len() - 1].parse::<f64>().ok()? * (1_i64 << (10 * (power + 1))) as f64)
}

/// A [`size`] that a machine could have.
pub fn bytes(text: &str, plain: i64) -> Option<i64> {
    size(text, plain).filter(|bytes| (0.0..1e18).contains(bytes)).map(|bytes| bytes.round() as i64)
}

/// Without `--noconvert`, 2048 is written `2K`. `1.50K` has been rounded, and is `Some(None)`.
pub fn count(text: &str) -> Option<Option<u32>> {
    let least = text.split('-').next()?;
    if least.ends_with(|last: char| last.is_ascii_digit()) {
        return u32::try_from(whole(least)?).ok().map(Some);
    }
    let number = u32::try_from(bytes(least, 1)?).ok()?;
    Some(Some(number).filter(|_| !least.contains('.')))
}

pub fn is_tres(text: &str) -> bool {
    let names: Option<Vec<&str>> = text.split(',').map(|entry| Some(entry.split_once('=')?.0)).collect();
    names.is_some_and(|names| names.len() < 200 && (1..names.len()).all(|at| !names[..at].contains(&names[at])))
}

/// Such as `cpu=2,gres/gpu:a100=2,gres/gpu=2,mem=1024M`.
#[derive(Clone, Copy)]
pub struct Tres<'a>(pub &'a str);

impl<'a> Tres<'a> {
    pub fn entries(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.split(',').filter_map(|entry| entry.split_once('='))
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.entries().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn count(self, name: &str) -> Option<u32> {
        count(self.get(name)?)?
    }

    pub fn requested_memory(self) -> Option<i64> {
        bytes(self.get("mem")?, MIB)
    }

    /// The typed entries are the same GPUs as the untyped one.
    pub fn gpus(self) -> Option<u32> {
        let typed = self.entries().filter(|(key, _)| key.starts_with("gres/gpu:"));
        match self.get("gres/gpu") {
            Some(all) => count(all)?,
            None => typed.map(|(_, value)| count(value)?).try_fold(0u32, |sum, some| sum.checked_add(some?)),
        }
    }
}

/// The GPU entries of a list such as `gpu:l4:2(S:0,1),tmp:500G` or `gres/gpu=2`, each with what is in its brackets.
fn gpu_entries(list: &str) -> impl Iterator<Item = (&str, &str)> {
    hostlist::split(list).filter_map(|entry| {
        let entry = entry.trim_start_matches("PER_NODE:");
        let entry = entry.strip_prefix("gres").map_or(entry, |rest| rest.trim_start_matches([':', '/']));
        let (entry, detail) = entry.strip_suffix(')').and_then(|it| it.rsplit_once('(')).unwrap_or((entry, ""));
        // Old releases write the plug-in's number for its name.
        matches!(entry.split([':', '=']).next(), Some("gpu" | "7696487")).then_some((entry, detail))
    })
}

pub fn gres_gpus(list: &str) -> u32 {
    let number =
        |(entry, _): (&str, &str)| entry.rsplit([':', '=']).next().and_then(|last| last.parse().ok()).unwrap_or(1);
    gpu_entries(list).map(number).fold(0, u32::saturating_add)
}

/// The numbers in `gpu:a100:2(IDX:0-1)`.
pub fn gpu_indexes(list: &str) -> Vec<u32> {
    gpu_entries(list)
        .filter_map(|(_, detail)| hostlist::numbers(detail.strip_prefix("IDX:")?, 256).ok())
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_read_as_slurm_means_them() {
        let read = ["30:00", "1-02:03:00", "00:03.04", "2-12:30", "12", "1:x"].map(millis);
        assert_eq!(read, [Some(1_800_000), Some(93_780_000), Some(3040), Some(217_800_000), None, None]);
        assert_eq!(
            ["1.5G", "224K", "100", "é"].map(|text| bytes(text, 1)),
            [Some(3 << 29), Some(229_376), Some(100), None]
        );
        assert_eq!(["2K", "1.50K", "2-4", "x"].map(count), [Some(Some(2048)), Some(None), Some(Some(2)), None]);
        assert_eq!(
            ["1.024", "1,024", "8.0", "1 000", "1.000.000", "2.000", "1.5"].map(whole),
            [Some(1024), Some(1024), Some(8), Some(1000), Some(1_000_000), None, None]
        );
    }

    #[test]
    fn f19_f20_gpus_are_counted_once_whatever_follows_them() {
        assert_eq!(Tres("cpu=8,node=2,gres/gpu=4,gres/gpu:h100=4").gpus(), Some(4));
        assert_eq!(Tres("gres/gpu:a=1,gres/gpu:b=2,gres/gpumem=40G").gpus(), Some(3));
        let lists = [
            "gpu:4(S:0-1)",
            "gpu:l4:2(S:0,1),tmp:500G",
            "gres:gpu",
            "gres/gpu:a100=2",
            "gpumem:4",
            "gpu:(null):3(IDX:0-2)",
        ];
        assert_eq!(lists.map(gres_gpus), [4, 2, 1, 2, 0, 3]);
        assert_eq!(["7696487:2", "PER_NODE:gpu:3"].map(gres_gpus), [2, 3]);
        assert_eq!(gpu_indexes("gpu:a100:2(IDX:0,3),gpu:l4:1(IDX:4),mps:1(IDX:7)"), [0, 3, 4]);
    }
}

//! Parses numbers, durations, sizes and resource lists, as Slurm writes them.

use gridscope_schema::hostlist;

pub const MIB: i64 = 1 << 20;
/// The end of the error message "... is not ..." for a value that [`parse_integer`] rejects.
pub const EXPECTED_NUMBER: &str = "a number, or its separator is ambiguous";

/// Whether `text` is one of the words that Slurm or a data frame writes for "no value".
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

/// Parses a non-negative integer, also as a spreadsheet or a data frame saves it: `8.0`, `1.024` or `1,024`.
///
/// Returns `None` for `2.000`, which could be two or two thousand.
pub fn parse_integer(text: &str) -> Option<i64> {
    if is_digits(text) {
        return Some(text.parse().unwrap_or(i64::MAX));
    }
    // A no-break space that was saved in Windows-1252 arrives as U+FFFD.
    let groups: Vec<&str> = text.split(['.', ',', '\'', ' ', '\u{a0}', '\u{202f}', '\u{fffd}']).collect();
    if !groups.iter().all(|group| is_digits(group)) {
        return None;
    }
    let (first, rest) = groups.split_first()?;
    let may_be_thousands = first.len() <= 3 && !first.starts_with('0') && rest.iter().all(|group| group.len() == 3);
    let may_be_decimal = text.contains(['.', ',']) && matches!(rest, [zeros] if zeros.bytes().all(|byte| byte == b'0'));
    match (may_be_thousands, may_be_decimal) {
        (true, false) => groups.concat().parse().ok(),
        (false, true) => first.parse().ok(),
        _ => None,
    }
}

/// Parses a duration of the form `[D-][HH:]MM:SS[.mmm]`, or `1 days 02:00:00` as a data frame writes it.
pub fn parse_duration_millis(text: &str) -> Option<i64> {
    let parse_number = |text: &str| text.parse::<u32>().ok().map(i64::from);
    let split_at_days = ["-", " days ", " day, ", " days, "].iter().find_map(|marker| text.split_once(marker));
    let (days, time) = match split_at_days {
        Some((days, time)) => (parse_number(days)?, time),
        None => (0, text),
    };
    let (time, fraction) = time.split_once(['.', ',']).unwrap_or((time, ""));
    let numbers: Vec<i64> = time.split(':').map(parse_number).collect::<Option<_>>()?;
    let seconds_in_day = match numbers[..] {
        [hours, minutes, seconds] => hours * 3600 + minutes * 60 + seconds,
        [hours, minutes] if split_at_days.is_some() => hours * 3600 + minutes * 60,
        [minutes, seconds] => minutes * 60 + seconds,
        _ => return None,
    };
    let millis = parse_number(format!("{fraction:0<3}").get(..3)?)?;
    Some((days * 86_400 + seconds_in_day) * 1000 + millis)
}

/// Parses a duration as [`parse_duration_millis`] does, and rounds down to seconds.
pub fn parse_duration_seconds(text: &str) -> Option<i64> {
    parse_duration_millis(text).map(|millis| millis / 1000)
}

/// Parses a size into bytes, however large it is. Suffixes are powers of 1024.
///
/// `default_unit` is the number of bytes in the unit of a number without a suffix.
pub fn parse_size(text: &str, default_unit: i64) -> Option<f64> {
    let suffix = text.chars().last()?.to_ascii_uppercase();
    let Some(suffix_index) = "KMGTP".find(suffix) else {
        let number = parse_integer(text).map(|number| number as f64).or_else(|| text.parse().ok())?;
        return Some(number * default_unit as f64);
    };
    let number: f64 = text[..text.len() - 1].parse().ok()?;
    let unit = 1_i64 << (10 * (suffix_index + 1));
    Some(number * unit as f64)
}

/// Parses a size as [`parse_size`] does, but returns `None` for a size that no machine could have.
pub fn parse_bytes(text: &str, default_unit: i64) -> Option<i64> {
    let bytes = parse_size(text, default_unit)?;
    (0.0..1e18).contains(&bytes).then_some(bytes.round() as i64)
}

/// A number of CPUs, GPUs, nodes or tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Exact(u32),
    /// Slurm has rounded the number, as in `1.50K`.
    Rounded,
}

impl Count {
    /// Parses a count, or the lower end of a range such as `2-4`. Without `--noconvert`, Slurm writes 2048 as `2K`.
    pub fn parse(text: &str) -> Option<Count> {
        let lower_end = text.split('-').next()?;
        if lower_end.ends_with(|last: char| last.is_ascii_digit()) {
            return u32::try_from(parse_integer(lower_end)?).ok().map(Count::Exact);
        }
        let number = u32::try_from(parse_bytes(lower_end, 1)?).ok()?;
        Some(if lower_end.contains('.') { Count::Rounded } else { Count::Exact(number) })
    }

    pub fn exact(self) -> Option<u32> {
        match self {
            Count::Exact(number) => Some(number),
            Count::Rounded => None,
        }
    }
}

pub fn parse_exact_count(text: &str) -> Option<u32> {
    Count::parse(text)?.exact()
}

/// Whether `text` is one TRES list: `name=value` entries in which no name repeats.
pub fn is_tres(text: &str) -> bool {
    const MAX_ENTRIES: usize = 199;
    let mut names = Vec::new();
    for entry in text.split(',') {
        let Some((name, _)) = entry.split_once('=') else { return false };
        if names.len() == MAX_ENTRIES || names.contains(&name) {
            return false;
        }
        names.push(name);
    }
    true
}

/// A list of trackable resources (TRES), such as `cpu=2,gres/gpu:a100=2,gres/gpu=2,mem=1024M`.
#[derive(Clone, Copy)]
pub struct Tres<'a>(pub &'a str);

impl<'a> Tres<'a> {
    /// Returns the name and the value of each entry.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.split(',').filter_map(|entry| entry.split_once('='))
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.entries().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn count(self, name: &str) -> Option<u32> {
        parse_exact_count(self.get(name)?)
    }

    /// Returns the memory in a list of requested or allocated resources, where a plain number is in MiB.
    pub fn requested_memory_bytes(self) -> Option<i64> {
        parse_bytes(self.get("mem")?, MIB)
    }

    /// Returns the number of GPUs. Typed entries such as `gres/gpu:a100` count the same GPUs as `gres/gpu` does.
    pub fn gpus(self) -> Option<u32> {
        if let Some(total) = self.get("gres/gpu") {
            return parse_exact_count(total);
        }
        let mut total: u32 = 0;
        for (name, value) in self.entries() {
            if name.starts_with("gres/gpu:") {
                total = total.checked_add(parse_exact_count(value)?)?;
            }
        }
        Some(total)
    }
}

/// One GPU entry of a list of generic resources (GRES), such as `gpu:l4:2(S:0,1)`.
struct GpuEntry<'a> {
    /// The part before the parentheses.
    resource: &'a str,
    /// The part inside the parentheses, or an empty string.
    detail: &'a str,
}

impl GpuEntry<'_> {
    /// Returns the number of GPUs. An entry without a number stands for one GPU.
    fn count(&self) -> u32 {
        let last_part = self.resource.rsplit([':', '=']).next();
        last_part.and_then(|number| number.parse().ok()).unwrap_or(1)
    }
}

/// Returns the GPU entries of a GRES list such as `gpu:l4:2(S:0,1),tmp:500G` or `gres/gpu=2`.
fn gpu_entries(list: &str) -> impl Iterator<Item = GpuEntry<'_>> {
    hostlist::split(list).filter_map(|entry| {
        let entry = entry.trim_start_matches("PER_NODE:");
        let entry = entry.strip_prefix("gres").map_or(entry, |rest| rest.trim_start_matches([':', '/']));
        let (resource, detail) = entry.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')).unwrap_or((entry, ""));
        // Old releases write the plug-in's number in place of its name.
        let is_gpu = matches!(resource.split([':', '=']).next(), Some("gpu" | "7696487"));
        is_gpu.then_some(GpuEntry { resource, detail })
    })
}

/// Returns the number of GPUs in a GRES list.
pub fn count_gres_gpus(list: &str) -> u32 {
    gpu_entries(list).map(|entry| entry.count()).fold(0, u32::saturating_add)
}

/// Returns the GPU indexes in a GRES list such as `gpu:a100:2(IDX:0-1)`.
pub fn gpu_indexes(list: &str) -> Vec<u32> {
    gpu_entries(list)
        .filter_map(|entry| hostlist::numbers(entry.detail.strip_prefix("IDX:")?, 256).ok())
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_read_as_slurm_means_them() {
        let durations = ["30:00", "1-02:03:00", "00:03.04", "2-12:30", "12", "1:x"].map(parse_duration_millis);
        assert_eq!(durations, [Some(1_800_000), Some(93_780_000), Some(3040), Some(217_800_000), None, None]);
        assert_eq!(
            ["1.5G", "224K", "100", "é"].map(|text| parse_bytes(text, 1)),
            [Some(3 << 29), Some(229_376), Some(100), None]
        );
        assert_eq!(
            ["2K", "1.50K", "2-4", "x"].map(Count::parse),
            [Some(Count::Exact(2048)), Some(Count::Rounded), Some(Count::Exact(2)), None]
        );
        assert_eq!(parse_integer(&gridscope_runtime::text::decode(b"1\xa0024")), Some(1024));
        assert_eq!(
            ["1.024", "1,024", "8.0", "1 000", "1.000.000", "2.000", "1.5"].map(parse_integer),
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
        assert_eq!(lists.map(count_gres_gpus), [4, 2, 1, 2, 0, 3]);
        assert_eq!(["7696487:2", "PER_NODE:gpu:3"].map(count_gres_gpus), [2, 3]);
        assert_eq!(gpu_indexes("gpu:a100:2(IDX:0,3),gpu:l4:1(IDX:4),mps:1(IDX:7)"), [0, 3, 4]);
    }
}

//! Formats numbers and quantities for sentences and tables.

/// Formats a size in binary units, such as `64 MiB` or `1.5 GiB`.
pub fn bytes(bytes: f64) -> String {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = (1..UNITS.len()).take_while(|power| bytes >= 1024f64.powi(*power as i32)).count();
    let scaled = bytes / 1024f64.powi(power as i32);
    let digits = if scaled >= 100.0 { format!("{scaled:.0}") } else { format!("{scaled:.1}") };
    format!("{} {}", digits.trim_end_matches(".0"), UNITS[power])
}

/// Formats a value and its unit to three digits, such as `87.5 %`, `1.5 GiB`, `63.2 GB/s`, `2.6 GHz` or `0.42`.
pub fn quantity(value: f64, unit: &str) -> String {
    if unit == "B" {
        return bytes(value);
    }
    let has_prefixes = ["B/s", "FLOP/s", "Hz", "W", "Wh"].contains(&unit);
    let power = (1..6).take_while(|power| has_prefixes && value.abs() >= 999.5 * 1000f64.powi(power - 1)).count();
    let scaled = value / 1000f64.powi(power as i32);
    let decimals = [100.0, 10.0].iter().filter(|bound| scaled.abs() < **bound).count();
    let digits = format!("{scaled:.decimals$}");
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits} {}{unit}", ["", "k", "M", "G", "T", "P"][power]).trim_end().into()
}

/// Formats a duration in at most two units, such as `45 s`, `12 min 5 s`, `3 h 20 min` or `2 d 4 h`.
pub fn duration(seconds: i64) -> String {
    let [(large, large_unit), (small, small_unit)] = match seconds {
        ..60 => return format!("{seconds} s"),
        60..3600 => [(seconds / 60, "min"), (seconds % 60, "s")],
        3600..172_800 => [(seconds / 3600, "h"), (seconds / 60 % 60, "min")],
        _ => [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h")],
    };
    if small == 0 { format!("{large} {large_unit}") } else { format!("{large} {large_unit} {small} {small_unit}") }
}

/// Formats a number with thousands separators, such as `12,345`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Formats a number with a singular or plural noun, such as `1 job` or `2,000 jobs`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_as_people_write_them() {
        assert_eq!([0.0, 1536.0, 67_108_864.0, 2f64.powi(40)].map(bytes), ["0 B", "1.5 KiB", "64 MiB", "1 TiB"]);
        assert_eq!([59, 60, 3725, 90_000, 200_000].map(duration), ["59 s", "1 min", "1 h 2 min", "25 h", "2 d 7 h"]);
        assert_eq!(
            [(63.23e9, "B/s"), (100.0, "%"), (0.004, "")].map(|(value, unit)| quantity(value, unit)),
            ["63.2 GB/s", "100 %", "0"]
        );
        assert_eq!([counted(1, "job"), counted(1_234_567, "job")], ["1 job", "1,234,567 jobs"]);
    }
}

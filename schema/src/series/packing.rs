//! A track's points as few bytes.
//!
//! ```text
//! count, exponent, then each time's second difference, then each value: 0 for a gap, else 1 + its difference from the
//! value before, in units of 10^exponent. All are varints, and differences are zigzagged.
//! ```
//!
//! Values keep six significant digits, and none below a millionth. Most sensors give fewer, and in decimal, which the
//! usual XOR of floats cannot use.

use std::ops::{Div, Rem};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Point;

const DIGITS: i32 = 6;
const MIN_EXPONENT: i32 = -6;

/// By their exponents. They reach from the least digit to the greatest value.
const POWERS: [i128; 31] = {
    let (mut powers, mut exponent) = ([1; 31], 1);
    while exponent < powers.len() {
        (powers[exponent], exponent) = (10 * powers[exponent - 1], exponent + 1);
    }
    powers
};
const FLOAT_POWERS: [f64; 31] = {
    let (mut powers, mut exponent) = ([1.0; 31], 1);
    while exponent < powers.len() {
        (powers[exponent], exponent) = (POWERS[exponent] as f64, exponent + 1);
    }
    powers
};

fn without_zeros<T>(mut digits: T, mut exponent: i32) -> (T, i32)
where
    T: Copy + PartialEq + From<i8> + Div<Output = T> + Rem<Output = T>,
{
    while digits != 0.into() && digits % 10.into() == 0.into() {
        (digits, exponent) = (digits / 10.into(), exponent + 1);
    }
    (digits, exponent)
}

/// Dividing is exact where multiplying by a tenth is not.
fn scaled(value: f64, exponent: i32) -> f64 {
    let power =
        FLOAT_POWERS.get(exponent.unsigned_abs() as usize).copied().unwrap_or_else(|| 10f64.powi(exponent.abs()));
    if exponent < 0 { value / power } else { value * power }
}

/// Its digits, and their exponent. A logarithm would take most of the time of storing a reading.
fn decimal(value: f64) -> Option<(i32, i32)> {
    const { assert!(MIN_EXPONENT == -DIGITS) };
    let size = Some(value.abs()).filter(|size| *size < 1e24)?;
    // 1233 / 4096 is the logarithm of 2, so this is right or one too few.
    let about = (((size.to_bits() >> 52) as i32 - 1023) * 1233).div_euclid(4096).max(-1) + 1;
    let exponent = about + i32::from(size >= FLOAT_POWERS[about as usize]) - DIGITS;
    let digits = (scaled(size, -exponent) + 0.5) as i32;
    Some(without_zeros(if value < 0.0 { -digits } else { digits }, exponent))
}

#[inline]
fn put(bytes: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
fn take(bytes: &mut &[u8]) -> Option<u128> {
    let (number, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u32::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u32::from(low & 0x7f) | u32::from(high) << 7, rest),
        _ => return take_long(bytes),
    };
    *bytes = rest;
    Some(number.into())
}

fn take_long(bytes: &mut &[u8]) -> Option<u128> {
    let length = bytes.iter().take(17).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u128::from(byte & 0x7f)))
}

fn zigzag(number: i128) -> u128 {
    (number << 1 ^ number >> 127) as u128
}

fn signed(number: u128) -> i128 {
    (number >> 1) as i128 ^ -((number & 1) as i128)
}

fn pack(points: &[Point]) -> Vec<u8> {
    let values: Vec<_> = points.iter().map(|(_, value)| decimal((*value)?)).collect();
    let common = values.iter().flatten().filter(|(digits, _)| *digits != 0).map(|(_, exponent)| *exponent).min();
    let (common, mut bytes) = (common.unwrap_or(0), Vec::with_capacity(8 + 3 * points.len()));
    put(&mut bytes, points.len() as u128);
    put(&mut bytes, zigzag(common.into()));
    let (mut time, mut step, mut last) = (0, 0, 0);
    for (position, (at, _)) in points.iter().enumerate() {
        let difference = i128::from(*at) - time;
        put(&mut bytes, zigzag(difference - step));
        (time, step) = ((*at).into(), if position == 0 { 0 } else { difference });
    }
    for value in values {
        let units = value.map(|(digits, exponent)| i128::from(digits) * POWERS[(exponent - common).max(0) as usize]);
        put(&mut bytes, units.map_or(0, |units| 1 + zigzag(units - std::mem::replace(&mut last, units))));
    }
    bytes
}

fn unpack(mut bytes: &[u8]) -> Option<Vec<Point>> {
    let count = usize::try_from(take(&mut bytes)?).ok().filter(|count| *count <= bytes.len() / 2)?;
    let common = i32::try_from(signed(take(&mut bytes)?)).ok().filter(|common| (MIN_EXPONENT..=24).contains(common))?;
    let (mut points, mut time, mut step, mut last) = (Vec::with_capacity(count), 0i128, 0i128, 0i128);
    for position in 0..count {
        let difference = step.checked_add(signed(take(&mut bytes)?))?;
        (time, step) = (time.checked_add(difference)?, if position == 0 { 0 } else { difference });
        points.push((time.try_into().ok()?, None));
    }
    let factor = 10f64.powi(common.abs());
    for (_, value) in &mut points {
        if let Some(change) = take(&mut bytes)?.checked_sub(1) {
            last = last.checked_add(signed(change))?;
            *value = Some(match last.unsigned_abs() < 1 << 53 {
                true if common < 0 => last as i64 as f64 / factor,
                true => last as i64 as f64 * factor,
                false => {
                    let (digits, exponent) = without_zeros(last, common);
                    scaled(digits as f64, exponent)
                }
            });
        }
    }
    Some(points)
}

/// For `preview` they are spelled out, as they would arrive.
pub fn serialize<S: Serializer>(points: &[Point], serializer: S) -> Result<S::Ok, S::Error> {
    let packed = pack(points);
    if serializer.is_human_readable() {
        unpack(&packed).serialize(serializer)
    } else {
        serializer.serialize_bytes(&packed)
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Point>, D::Error> {
    unpack(<&[u8]>::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("a track's points are damaged"))
}

/// JSON has no maps with such keys.
pub mod as_pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::series::{TimeSeries, TimeSeriesKey};

    pub fn serialize<S: Serializer>(
        tracks: &BTreeMap<TimeSeriesKey, TimeSeries>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(tracks)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<TimeSeriesKey, TimeSeries>, D::Error> {
        Vec::<(TimeSeriesKey, TimeSeries)>::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_those_that_are_printed() {
        let near = |power: f64| {
            [0.999_999_4, 0.999_999_6, 1.0, 1.000_004, 1.000_006, 1.999_994, 5.432_101].map(|it| it * power)
        };
        let powers = (-9..23).map(|exponent| 10f64.powi(exponent)).chain((-6..70).map(|exponent| 2f64.powi(exponent)));
        for value in powers.flat_map(near).flat_map(|value| [value, -value]) {
            let printed = if value.abs() < 1.0 { format!("{value:.6}") } else { format!("{value:.5e}") };
            let (digits, exponent) = decimal(value).unwrap();
            // Printing takes an exact half to the even side.
            let is_half =
                format!("{:e}", value.abs()).split('e').next().is_some_and(|it| it.len() <= 8 && it.ends_with('5'));
            assert!(
                is_half || format!("{digits}e{exponent}").parse::<f64>() == printed.parse(),
                "{value}: {digits}e{exponent}"
            );
        }
    }

    #[test]
    fn points_come_back_to_six_digits_and_then_stay_as_they_are() {
        let values = [0.0, 27.77, -3.5, 1e-9, 123_456_789.0, 9.999_999e17, 0.000_123_4, f64::NAN];
        let mut points: Vec<Point> =
            [i64::MIN, 0, 60, 120, 121, 5000, 5060, i64::MAX].into_iter().zip(values.map(Some)).collect();
        points[3].1 = None;
        let once = unpack(&pack(&points)).unwrap();
        let expected =
            [Some(0.0), Some(27.77), Some(-3.5), None, Some(123_457_000.0), Some(1e18), Some(0.000_123), None];
        assert_eq!(once, Vec::from_iter(points.iter().map(|(at, _)| *at).zip(expected)));
        assert_eq!(pack(&once), pack(&points));
        let packed = pack(&points);
        assert!((0..packed.len()).all(|length| unpack(&packed[..length]).is_none()));
    }
}

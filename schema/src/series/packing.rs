//! A compact encoding of the points of a time series.
//!
//! ```text
//! count     the number of points
//! exponent  the values are in units of 10^exponent
//! times     for each point, the second difference of its time
//! values    for each point, 0 for a gap, or else 1 + the difference from the previous value
//! ```
//!
//! All numbers are varints. The exponent and the differences are zigzag-encoded.
//!
//! Values keep six significant digits, and no digit below a millionth. Most sensors give fewer digits, and give them
//! in decimal, of which the usual XOR encoding of floats cannot take advantage.

use std::ops::{Div, Rem};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Point;

const SIGNIFICANT_DIGITS: i32 = 6;
const MIN_EXPONENT: i32 = -6;
const MAX_EXPONENT: i32 = 24;
/// A value of this magnitude or more is stored as a gap.
const MAX_MAGNITUDE: f64 = 1e24;
const MAX_VARINT_BYTES: usize = 17;

/// The powers of ten, by exponent. They span the distance from [`MIN_EXPONENT`] to [`MAX_EXPONENT`].
const POWERS_OF_TEN: [i128; 31] = {
    let mut powers = [1; 31];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};
const FLOAT_POWERS_OF_TEN: [f64; 31] = {
    let mut powers = [1.0; 31];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = POWERS_OF_TEN[exponent] as f64;
        exponent += 1;
    }
    powers
};

/// The number `digits * 10^exponent`.
#[derive(Clone, Copy)]
struct Decimal<T> {
    digits: T,
    exponent: i32,
}

impl<T: Copy + PartialEq + From<i8> + Div<Output = T> + Rem<Output = T>> Decimal<T> {
    /// Returns the same number, with the trailing zeros of the digits moved into the exponent.
    fn without_trailing_zeros(mut self) -> Self {
        while self.digits != 0.into() && self.digits % 10.into() == 0.into() {
            self.digits = self.digits / 10.into();
            self.exponent += 1;
        }
        self
    }
}

/// Returns `value * 10^exponent`. For a negative exponent this divides, as a float cannot hold a tenth exactly.
fn times_power_of_ten(value: f64, exponent: i32) -> f64 {
    let power = match FLOAT_POWERS_OF_TEN.get(exponent.unsigned_abs() as usize) {
        Some(power) => *power,
        None => 10f64.powi(exponent.abs()),
    };
    if exponent < 0 { value / power } else { value * power }
}

/// Rounds `value` to the digits that are stored. Returns `None` if the value is too large or is not a number.
///
/// The decimal exponent is estimated from the binary exponent, because a logarithm would take most of the time needed
/// to store a sample.
fn to_decimal(value: f64) -> Option<Decimal<i32>> {
    const { assert!(MIN_EXPONENT == -SIGNIFICANT_DIGITS) };
    let magnitude = Some(value.abs()).filter(|magnitude| *magnitude < MAX_MAGNITUDE)?;
    let binary_exponent = (magnitude.to_bits() >> 52) as i32 - 1023;
    // 1233 / 4096 approximates log10(2), so this count of the digits before the point is exact or one too low.
    let estimated_digits = (binary_exponent * 1233).div_euclid(4096).max(-1) + 1;
    let integer_digits = estimated_digits + i32::from(magnitude >= FLOAT_POWERS_OF_TEN[estimated_digits as usize]);
    let exponent = integer_digits - SIGNIFICANT_DIGITS;
    let unsigned_digits = (times_power_of_ten(magnitude, -exponent) + 0.5) as i32;
    let digits = if value < 0.0 { -unsigned_digits } else { unsigned_digits };
    Some(Decimal { digits, exponent }.without_trailing_zeros())
}

#[inline]
fn write_varint(bytes: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Removes a varint from the start of `bytes`. Nearly all varints have one or two bytes, which is the fast path.
#[inline]
fn read_varint(bytes: &mut &[u8]) -> Option<u128> {
    let (number, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u32::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u32::from(low & 0x7f) | u32::from(high) << 7, rest),
        _ => return read_long_varint(bytes),
    };
    *bytes = rest;
    Some(number.into())
}

fn read_long_varint(bytes: &mut &[u8]) -> Option<u128> {
    let length = bytes.iter().take(MAX_VARINT_BYTES).position(|byte| *byte < 0x80)? + 1;
    let varint = bytes.split_off(..length)?;
    Some(varint.iter().rev().fold(0, |number, byte| number << 7 | u128::from(byte & 0x7f)))
}

fn zigzag_encode(number: i128) -> u128 {
    (number << 1 ^ number >> 127) as u128
}

fn zigzag_decode(number: u128) -> i128 {
    (number >> 1) as i128 ^ -((number & 1) as i128)
}

fn pack(points: &[Point]) -> Vec<u8> {
    let values: Vec<Option<Decimal<i32>>> = points.iter().map(|(_, value)| value.and_then(to_decimal)).collect();
    let nonzero_values = values.iter().flatten().filter(|value| value.digits != 0);
    let unit_exponent = nonzero_values.map(|value| value.exponent).min().unwrap_or(0);

    let mut bytes = Vec::with_capacity(8 + 3 * points.len());
    write_varint(&mut bytes, points.len() as u128);
    write_varint(&mut bytes, zigzag_encode(unit_exponent.into()));
    write_times(&mut bytes, points);
    write_values(&mut bytes, &values, unit_exponent);
    bytes
}

fn write_times(bytes: &mut Vec<u8>, points: &[Point]) {
    let mut previous_time = 0;
    let mut previous_interval = 0;
    for (index, (at, _)) in points.iter().enumerate() {
        let time = i128::from(*at);
        let interval = time - previous_time;
        write_varint(bytes, zigzag_encode(interval - previous_interval));
        previous_time = time;
        // The first difference is a whole date, and says nothing about the sampling interval.
        previous_interval = if index == 0 { 0 } else { interval };
    }
}

fn write_values(bytes: &mut Vec<u8>, values: &[Option<Decimal<i32>>], unit_exponent: i32) {
    let mut previous_units = 0;
    for value in values {
        let Some(value) = value else {
            write_varint(bytes, 0);
            continue;
        };
        let units = i128::from(value.digits) * POWERS_OF_TEN[(value.exponent - unit_exponent).max(0) as usize];
        write_varint(bytes, 1 + zigzag_encode(units - previous_units));
        previous_units = units;
    }
}

/// Decodes what [`pack`] wrote. Returns `None` if the bytes are damaged.
fn unpack(mut bytes: &[u8]) -> Option<Vec<Point>> {
    let count = usize::try_from(read_varint(&mut bytes)?).ok()?;
    // Each point takes at least two bytes.
    if count > bytes.len() / 2 {
        return None;
    }
    let unit_exponent = i32::try_from(zigzag_decode(read_varint(&mut bytes)?)).ok()?;
    if !(MIN_EXPONENT..=MAX_EXPONENT).contains(&unit_exponent) {
        return None;
    }
    let mut points = read_times(&mut bytes, count)?;
    read_values(&mut bytes, &mut points, unit_exponent)?;
    Some(points)
}

/// Reads `count` times, and returns them as points without values.
fn read_times(bytes: &mut &[u8], count: usize) -> Option<Vec<Point>> {
    let mut points = Vec::with_capacity(count);
    let mut time = 0i128;
    let mut previous_interval = 0i128;
    for index in 0..count {
        let interval = previous_interval.checked_add(zigzag_decode(read_varint(bytes)?))?;
        time = time.checked_add(interval)?;
        previous_interval = if index == 0 { 0 } else { interval };
        points.push((time.try_into().ok()?, None));
    }
    Some(points)
}

/// Reads the value of each of `points`.
fn read_values(bytes: &mut &[u8], points: &mut [Point], unit_exponent: i32) -> Option<()> {
    let scale = 10f64.powi(unit_exponent.abs());
    let mut units = 0i128;
    for (_, value) in points {
        let Some(difference) = read_varint(bytes)?.checked_sub(1) else { continue };
        units = units.checked_add(zigzag_decode(difference))?;
        let fits_float_exactly = units.unsigned_abs() < 1 << 53;
        *value = Some(if fits_float_exactly {
            // Converting an `i64` to a float is much faster than converting an `i128`.
            let float_units = units as i64 as f64;
            if unit_exponent < 0 { float_units / scale } else { float_units * scale }
        } else {
            let decimal = Decimal { digits: units, exponent: unit_exponent }.without_trailing_zeros();
            times_power_of_ten(decimal.digits as f64, decimal.exponent)
        });
    }
    Some(())
}

/// Serialises the points as packed bytes. A human-readable format, which `preview` uses, gets a list of the points
/// instead, rounded as the gateway would receive them.
pub fn serialize<S: Serializer>(points: &[Point], serializer: S) -> Result<S::Ok, S::Error> {
    let packed = pack(points);
    if serializer.is_human_readable() {
        unpack(&packed).serialize(serializer)
    } else {
        serializer.serialize_bytes(&packed)
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Point>, D::Error> {
    let packed = <&[u8]>::deserialize(deserializer)?;
    unpack(packed).ok_or_else(|| D::Error::custom("a track's points are damaged"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_those_that_are_printed() {
        let near = |power: f64| {
            [0.999_999_4, 0.999_999_6, 1.0, 1.000_004, 1.000_006, 1.999_994, 5.432_101].map(|factor| factor * power)
        };
        let powers = (-9..23).map(|exponent| 10f64.powi(exponent)).chain((-6..70).map(|exponent| 2f64.powi(exponent)));
        for value in powers.flat_map(near).flat_map(|value| [value, -value]) {
            let printed = if value.abs() < 1.0 { format!("{value:.6}") } else { format!("{value:.5e}") };
            let Decimal { digits, exponent } = to_decimal(value).unwrap();
            // Printing rounds an exact half to the even digit.
            let is_half = format!("{:e}", value.abs())
                .split('e')
                .next()
                .is_some_and(|mantissa| mantissa.len() <= 8 && mantissa.ends_with('5'));
            assert!(
                is_half || format!("{digits}e{exponent}").parse::<f64>() == printed.parse(),
                "{value}: {digits}e{exponent}"
            );
        }
    }

    #[test]
    fn points_are_rounded_to_six_digits_once_and_then_stay_the_same() {
        let values = [0.0, 27.77, -3.5, 1e-9, 123_456_789.0, 9.999_999e17, 0.000_123_4, f64::NAN];
        let mut points: Vec<Point> =
            [i64::MIN, 0, 60, 120, 121, 5000, 5060, i64::MAX].into_iter().zip(values.map(Some)).collect();
        points[3].1 = None;
        let round_trip = unpack(&pack(&points)).unwrap();
        let expected =
            [Some(0.0), Some(27.77), Some(-3.5), None, Some(123_457_000.0), Some(1e18), Some(0.000_123), None];
        assert_eq!(round_trip, Vec::from_iter(points.iter().map(|(at, _)| *at).zip(expected)));
        assert_eq!(pack(&round_trip), pack(&points));
        let packed = pack(&points);
        assert!((0..packed.len()).all(|length| unpack(&packed[..length]).is_none()));
    }
}

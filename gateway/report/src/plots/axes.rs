//! Scales, and the ticks on their axes.

use gridscope_schema::UnixSeconds;

use crate::description::{Anchor, Drawing, Shape, TimeFormatter};

const DAY: i64 = 86_400;
const WEEK: i64 = 7 * DAY;
/// The round distances between two ticks of a time axis, in seconds.
const TIME_STEPS: [i64; 18] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY, 2 * DAY, WEEK];
const MIN_TIME_TICK_DISTANCE: f64 = 62.0;

/// Maps the values from `min` to `max` linearly to the positions from `start` to `end`.
#[derive(Clone, Copy)]
pub struct Scale {
    pub min: f64,
    pub max: f64,
    pub start: f64,
    pub end: f64,
}

impl Scale {
    /// Returns how far a value lies from `min` towards `max`, clamped to the range from 0 to 1.
    pub fn fraction(&self, value: f64) -> f64 {
        if self.max > self.min { ((value - self.min) / (self.max - self.min)).clamp(0.0, 1.0) } else { 0.0 }
    }

    /// Returns a value's position. A value outside the scale is put at its edge.
    pub fn position(&self, value: f64) -> f64 {
        self.start + (self.end - self.start) * self.fraction(value)
    }
}

/// Returns about five round values that enclose `min` and `max`. Ticks for bytes are round in KiB, MiB and so on.
pub fn value_ticks(min: f64, max: f64, unit: &str) -> Vec<f64> {
    let max = if max > min { max } else { min + 1.0 };
    let unit_size = if unit == "B" { 1024f64.powf((max.max(1.0).log2() / 10.0).floor()) } else { 1.0 };
    let rough_step = (max - min) / unit_size / 5.0;
    let power_of_ten = 10f64.powf(rough_step.log10().floor());
    let mut round_steps = [1.0, 2.0, 5.0, 10.0].into_iter().map(|factor| factor * power_of_ten);
    let step = unit_size * round_steps.find(|step| *step >= rough_step * 0.999).unwrap_or(rough_step);
    let first = (min / step).floor() as i64;
    let last = (max / step - 1e-9).ceil() as i64;
    (first..=last).map(|multiple| multiple as f64 * step).collect()
}

/// A horizontal axis of time.
pub struct TimeAxis {
    pub from: UnixSeconds,
    pub to: UnixSeconds,
    pub left: f64,
    pub right: f64,
}

impl TimeAxis {
    pub fn scale(&self) -> Scale {
        Scale { min: self.from as f64, max: self.to as f64, start: self.left, end: self.right }
    }

    /// Returns the shortest round time between ticks that leaves room for their labels.
    fn step_seconds(&self) -> i64 {
        let max_ticks = ((self.right - self.left) / MIN_TIME_TICK_DISTANCE) as i64;
        let min_step = (self.to - self.from) / max_ticks + 1;
        TIME_STEPS.into_iter().find(|step| *step >= min_step).unwrap_or((min_step / WEEK + 1) * WEEK)
    }

    fn tick_label(&self, time: UnixSeconds, step_seconds: i64, formatter: &TimeFormatter) -> String {
        if step_seconds >= DAY {
            let pattern = if self.to - self.from > 300 * DAY { "%b %Y" } else { "%-d %b" };
            // After a change of daylight saving time, a tick can fall shortly before the midnight that it stands for.
            formatter.format_with(time + 7200, pattern)
        } else if formatter.format_with(time, "%T") == "00:00:00" {
            formatter.format_with(time, "%-d %b")
        } else if step_seconds >= 60 {
            formatter.format_with(time, "%H:%M")
        } else {
            formatter.format_with(time, "%T")
        }
    }

    /// Draws ticks at round local times, with their labels, below the line at `y`.
    pub fn draw(&self, drawing: &mut Drawing, y: f64, formatter: &TimeFormatter) {
        let scale = self.scale();
        let step = self.step_seconds();
        let first_tick = self.from + (-self.from - formatter.utc_offset_seconds(self.from)).rem_euclid(step);
        for time in (first_tick..=self.to).step_by(step as usize) {
            let label = self.tick_label(time, step, formatter);
            let x = scale.position(time as f64);
            let max_label_x = drawing.width - 3.0 * label.len() as f64;
            drawing.shapes.push(Shape::line("line", 1.0, [vec![[x, y], [x, y + 4.0]]]));
            drawing.add_label([x.min(max_label_x), y + 15.0], Anchor::Middle, label);
        }
    }
}

//! The in-memory index of the segments that wait to be sent.

use std::collections::BTreeMap;

use super::files::{Priority, Segment, SegmentName};

/// A segment's place in the queue. Segments are sent by priority, and the oldest first within a priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    priority: Priority,
    number: u64,
}

#[derive(Default)]
pub struct SegmentQueue {
    segments: BTreeMap<Position, Segment>,
    record_count: u64,
    disk_bytes: u64,
}

impl SegmentQueue {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn record_count(&self) -> u64 {
        self.record_count
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    pub fn insert(&mut self, segment: Segment) {
        self.record_count += segment.name.record_count;
        self.disk_bytes += segment.disk_bytes;
        self.segments.insert(Position { priority: segment.name.priority, number: segment.name.number }, segment);
    }

    /// Finds a segment, which may have been demoted to the backlog since it was named.
    fn position_of(&self, name: SegmentName) -> Option<Position> {
        let candidates = [name.priority, Priority::Backlog].map(|priority| Position { priority, number: name.number });
        candidates.into_iter().find(|position| self.segments.contains_key(position))
    }

    pub fn contains(&self, name: SegmentName) -> bool {
        self.position_of(name).is_some()
    }

    pub fn get(&self, name: SegmentName) -> Option<&Segment> {
        self.segments.get(&self.position_of(name)?)
    }

    pub fn remove(&mut self, name: SegmentName) -> Option<Segment> {
        let position = self.position_of(name)?;
        let segment = self.segments.remove(&position)?;
        self.record_count -= segment.name.record_count;
        self.disk_bytes -= segment.disk_bytes;
        Some(segment)
    }

    /// Returns all segments in the order in which they are sent.
    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.segments.values()
    }

    /// Returns the segments with this priority, oldest first.
    pub fn with_priority(&self, priority: Priority) -> impl Iterator<Item = &Segment> {
        let first = Position { priority, number: 0 };
        let last = Position { priority, number: u64::MAX };
        self.segments.range(first..=last).map(|(_, segment)| segment)
    }

    /// Returns the size of the sample segments that are held in memory.
    pub fn unwritten_sample_bytes(&self) -> usize {
        self.with_priority(Priority::Samples).filter_map(|segment| segment.in_memory.as_ref()).map(Vec::len).sum()
    }

    pub fn demote_current_to_backlog(&mut self) {
        while let Some(entry) = self.segments.first_entry().filter(|entry| entry.key().priority == Priority::Current) {
            let segment = entry.remove();
            self.segments.insert(Position { priority: Priority::Backlog, number: segment.name.number }, segment);
        }
    }
}

//! An agent's requests: what the gateway does with one, and the seeds for that.

use std::path::PathBuf;

use gridscope_schema::batch::{Batch, IdRange, QueueSnapshot};
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, HostSamples, NodeList, NodeState, Part, TimeSeriesKey};
use gridscope_schema::wire::{AgentInfo, EncodedRecord, Record};
use gridscope_schema::{series, wire};

use crate::{NOW, jobs, validation};

pub fn check(segment: &[u8]) {
    let Ok(request) = validation::unpack(segment, NOW) else { return };
    let records = wire::unpack(segment).unwrap();
    assert_eq!(wire::unpack(&wire::pack(&records)).unwrap(), records, "packing changes the records");
    let admitted = request.batch.clone().into_records().count();
    assert_eq!(1 + admitted + request.refused.len(), records.len(), "a record is neither admitted nor refused");
    jobs::check(&request.batch.jobs);
    check_samples(request.batch.samples);
}

fn check_samples(samples: Vec<HostSamples>) {
    let mut all = Chunk::default();
    for mut sample in samples {
        sample.chunk.drop_impossible_values();
        all.merge(sample.chunk);
    }
    for series in all.series.values() {
        assert!(series.points.is_sorted_by(|a, b| a.0 < b.0), "a merged series is out of order");
    }
    let stored: Chunk = series::from_bytes(&series::to_bytes(&all)).unwrap();
    assert!(stored.times().eq(all.times()), "storing changes the times of samples");
}

/// With `GRIDSCOPE_FUZZ_SAVE_SEEDS=DIR`, adds the batch to the seeds of both wire targets there.
pub fn save_as_seeds(batch: &Batch) {
    let Some(seeds) = std::env::var_os("GRIDSCOPE_FUZZ_SAVE_SEEDS").map(PathBuf::from) else { return };
    for batch in [batch.clone(), batch_of_other_kinds()] {
        let report = Record::Agent(AgentInfo { id: "fuzz".into(), ..AgentInfo::default() });
        let records: Vec<EncodedRecord> =
            [report].into_iter().chain(batch.into_records()).map(|record| record.encode()).collect();
        let segment = wire::pack(&records);
        let name = blake3::hash(&segment).to_hex().to_string();
        std::fs::write(seeds.join("wire_records").join(&name), zstd::decode_all(&segment[1..]).unwrap()).unwrap();
        std::fs::write(seeds.join("wire_segment").join(&name), &segment).unwrap();
    }
}

/// The kinds of record that no import of the recordings gives.
fn batch_of_other_kinds() -> Batch {
    let mut chunk = Chunk::default();
    for (at, value) in [(NOW - 90, Some(12.5)), (NOW - 60, None), (NOW - 30, Some(99.0))] {
        chunk.add(TimeSeriesKey::new("gpu_used", Part::Gpu, 0), at, value);
        chunk.add(TimeSeriesKey::new("load", Part::Node, ""), at, value);
    }
    let sample = HostSamples { host: "node1".into(), at: NOW, chunk, ..HostSamples::default() };
    Batch {
        samples: vec![sample.clone(), sample],
        queue_snapshots: vec![QueueSnapshot {
            scheduler: "schedd".into(),
            at: NOW,
            queued: Vec::from_iter(IdRange::from_id("1.0")),
        }],
        node_lists: vec![NodeList { at: NOW, nodes: vec![NodeState::default()], ..NodeList::default() }],
        ..Batch::default()
    }
}

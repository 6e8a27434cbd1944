//! An agent's requests: what the gateway does with one, and the seeds for that.

use std::path::PathBuf;

use gridscope_schema::batch::{Batch, IdRange, QueueSnapshot};
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, NodeList, NodeState, Part, Sample, TimeSeriesKey};
use gridscope_schema::wire::{AgentReport, Encoded, Record};
use gridscope_schema::{series, wire};

use crate::{NOW, jobs, screening};

pub fn check(parcel: &[u8]) {
    let Ok(screened) = screening::screen(parcel, NOW) else { return };
    let records = wire::unpack(parcel).unwrap();
    assert_eq!(wire::unpack(&wire::pack(&records)).unwrap(), records, "packing changes the records");
    let admitted = screened.batch.clone().into_records().count();
    assert_eq!(1 + admitted + screened.refused.len(), records.len(), "a record is neither admitted nor refused");
    jobs::check(&screened.batch.jobs);
    check_samples(screened.batch.samples);
}

fn check_samples(samples: Vec<Sample>) {
    let mut all = Chunk::default();
    for mut sample in samples {
        sample.chunk.clean();
        all.merge(sample.chunk);
    }
    for track in all.tracks.values() {
        assert!(track.points.is_sorted_by(|a, b| a.0 < b.0), "a merged track is out of order");
    }
    let stored: Chunk = series::from_bytes(&series::to_bytes(&all)).unwrap();
    assert!(stored.times().eq(all.times()), "storing changes the times of readings");
}

/// With `GRIDSCOPE_FUZZ_SAVE_SEEDS=DIR`, adds the batch to the seeds of both wire targets there.
pub fn save_as_seeds(batch: &Batch) {
    let Some(seeds) = std::env::var_os("GRIDSCOPE_FUZZ_SAVE_SEEDS").map(PathBuf::from) else { return };
    for batch in [batch.clone(), of_other_kinds()] {
        let report = Record::Agent(AgentReport { id: "fuzz".into(), ..AgentReport::default() });
        let records: Vec<Encoded> = [report].into_iter().chain(batch.into_records()).map(|it| it.encode()).collect();
        let parcel = wire::pack(&records);
        let name = blake3::hash(&parcel).to_hex().to_string();
        std::fs::write(seeds.join("wire_records").join(&name), zstd::decode_all(&parcel[1..]).unwrap()).unwrap();
        std::fs::write(seeds.join("wire_parcel").join(&name), &parcel).unwrap();
    }
}

/// The kinds of record that no import of the recordings gives.
fn of_other_kinds() -> Batch {
    let mut chunk = Chunk::default();
    for (at, value) in [(NOW - 90, Some(12.5)), (NOW - 60, None), (NOW - 30, Some(99.0))] {
        chunk.add(TimeSeriesKey::new("gpu_used", Part::Gpu, 0), at, value);
        chunk.add(TimeSeriesKey::new("load", Part::Node, ""), at, value);
    }
    let sample = Sample { host: "node1".into(), at: NOW, chunk, ..Sample::default() };
    Batch {
        samples: vec![sample.clone(), sample],
        censuses: vec![QueueSnapshot {
            scheduler: "schedd".into(),
            at: NOW,
            queued: Vec::from_iter(IdRange::of("1.0")),
        }],
        node_lists: vec![NodeList { at: NOW, nodes: vec![NodeState::default()], ..NodeList::default() }],
        ..Batch::default()
    }
}

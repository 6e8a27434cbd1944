use std::io::Cursor;

use gridscope_schema::queue::LimitHolder;

use super::*;
use crate::sources::slurm::table::TableReader;

const RELEASES: [&str; 3] = ["22.05", "24.11", "26.05"];

fn recorded(release: &str, file: &str) -> String {
    let path = format!("{}/../tests/slurm/releases/{release}/queue/{file}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

fn pending(squeue: &str) -> Vec<Record> {
    let mut table = TableReader::new(Cursor::new(squeue));
    let records = std::iter::from_fn(|| table.next_row().unwrap()).map(|row| row.record.unwrap());
    records.filter(|record| record.has_state("PENDING")).collect()
}

fn policy(release: &str) -> QueuePolicy {
    QueuePolicy {
        priorities: Priorities::parse(&recorded(release, "sprio.txt")),
        fair_shares: FairShares::parse(&recorded(release, "sshare.txt")),
        limits: Limits::parse(&recorded(release, "assoc_mgr.txt"), &recorded(release, "partitions.txt")),
        pace: Pace::default(),
    }
}

fn entries(release: &str, is_whole_queue: bool, is_reported: fn(&Record) -> bool) -> Vec<QueueEntry> {
    let records = pending(&recorded(release, "squeue.txt"));
    policy(release).entries(&Vec::from_iter(&records), is_whole_queue, is_reported)
}

fn entry<'a>(entries: &'a [QueueEntry], id: &str) -> Option<&'a QueueEntry> {
    entries.iter().find(|entry| entry.offset_of(&IdRange::from_id(id).unwrap()).is_some())
}

fn places(entries: &[QueueEntry], id: &str) -> Vec<(String, u64, u64)> {
    let places = entry(entries, id).unwrap().places.iter();
    places.map(|place| (place.partition.clone().unwrap(), place.jobs_ahead, place.waiting_jobs)).collect()
}

fn numbers(limit: Option<gridscope_schema::queue::QueueLimit>) -> String {
    let limit = limit.unwrap();
    let holder = if limit.holder == LimitHolder::User { "user in " } else { "" };
    let name = limit.holder_name.unwrap();
    format!("{holder}{name} {} {} {} {:?} {:?}", limit.name, limit.resource, limit.allowed, limit.used, limit.requested)
}

#[test]
fn places_follow_priority_and_count_array_tasks() {
    for release in RELEASES {
        let entries = entries(release, true, |_| true);
        assert_eq!(places(&entries, "1015"), [("cpu".into(), 0, 14)], "{release}");
        assert_eq!(places(&entries, "1008"), [("cpu".into(), 1, 14)], "{release}");
        assert_eq!(places(&entries, "1019_3"), [("cpu".into(), 8, 14)], "{release}");
        assert_eq!(places(&entries, "1020"), [("cpu".into(), 13, 14), ("gpu".into(), 2, 3)], "{release}");
        assert!(entry(&entries, "1010").is_none() && entry(&entries, "1011").is_none(), "held and dependent jobs");
    }
}

#[test]
fn factors_add_up_to_the_priority() {
    for release in RELEASES {
        let entries = entries(release, true, |_| true);
        for entry in &entries {
            let sum: f64 = entry.factors.iter().map(|(_, value)| value.get()).sum();
            assert!((sum - entry.priority.unwrap().get()).abs() <= 3.0, "{release}: {entry:?}");
        }
        let niced = entry(&entries, "1021").unwrap();
        assert!(niced.factors.contains(&("nice".into(), (-300.0).into())));
        assert_eq!(niced.fair_share, Some(0.666667.into()));
    }
}

#[test]
fn other_users_jobs_keep_their_places_unless_they_are_hidden() {
    let is_bens = |record: &Record| record.get(Column::User) == Some("hpcben");
    let own = entries("26.05", true, is_bens);
    assert_eq!((own.len(), places(&own, "1008")), (4, vec![("cpu".into(), 1, 14)]));
    assert_eq!(places(&entries("26.05", false, is_bens), "1008"), []);
}

#[test]
fn recorded_limits_have_their_numbers() {
    for release in RELEASES {
        let entries = entries(release, true, |_| true);
        let limit = |id| entry(&entries, id).unwrap().limit.clone();
        assert_eq!(numbers(limit("1005")), "single MaxJobsPerUser jobs 1 Some(1) None", "{release}");
        assert_eq!(numbers(limit("1006")), "small GrpTRES cpu 2 Some(2) Some(1)", "{release}");
        assert_eq!(numbers(limit("1007")), "short MaxWall minutes 10 None Some(30)", "{release}");
        assert_eq!(numbers(limit("1008")), "bio GrpTRES cpu 3 Some(2) Some(2)", "{release}");
        assert_eq!(numbers(limit("1009")), "gpu MaxTime minutes 2880 None Some(4320)", "{release}");
        assert_eq!(limit("1015"), None);
    }
}

#[test]
fn a_limit_is_found_where_it_is_exceeded() {
    let associations = "ClusterName=c Account=root UserName= Partition= ParentAccount= GrpTRESMins=billing=1000(900)\n\
        ClusterName=c Account=bio UserName= Partition= ParentAccount=root(1) GrpTRESMins=billing=5000(900) GrpTRES=mem=9000(100)\n\
        ClusterName=c Account=bio UserName=ada(7) Partition= MaxJobs=2(2) MaxTRESPN=cpu=3\n\
        QOS=normal(1) GrpTRES=gres/gpu=N(4) Account Limits= bio={MaxTRESPA=cpu=9(4)} User Limits= bo(8)={MaxTRESPU=mem=1(1)} ada(7)={MaxTRESPU=mem=3000(2000)}\n\
        QOS=shared(2) GrpTRES=cpu=N(4),gres/gpu=4(4)";
    let limits = Limits::parse(associations, "PartitionName=p QoS=shared MaxNodes=1");
    let limit = |reason: &str| {
        let table = format!(
            "JOBID|USER|ACCOUNT|PARTITION|QOS|STATE|REASON|TIME_LIMIT|TRES_ALLOC|\n\
             1|ada|bio|p|normal|PENDING|{reason}|20:00|cpu=8,mem=2G,node=2,billing=10,gres/gpu=1|\n"
        );
        limits.exceeded_by(&pending(&table)[0])
    };
    assert_eq!(numbers(limit("AssocGrpBillingMinutes")), "root GrpTRESMins billing-minutes 1000 Some(900) Some(200)");
    assert_eq!(numbers(limit("AssocMaxJobsLimit")), "user in bio MaxJobs jobs 2 Some(2) None");
    assert_eq!(numbers(limit("AssocMaxCpuPerNode")), "user in bio MaxTRESPerNode cpu 3 None Some(4)");
    assert_eq!(numbers(limit("QOSGrpGRES")), "shared GrpTRES gres/gpu 4 Some(4) Some(1)");
    assert_eq!(numbers(limit("MaxCpuPerAccount")), "normal MaxTRESPerAccount cpu 9 Some(4) Some(8)");
    assert_eq!(numbers(limit("QOSMaxMemoryPerUser")), "normal MaxTRESPerUser mem 3000 Some(2000) Some(2048)");
    assert_eq!(numbers(limit("PartitionNodeLimit")), "p MaxNodes nodes 1 None Some(2)");
    assert_eq!(limit("AssocGrpMemLimit"), None, "the reason is out of date");
}

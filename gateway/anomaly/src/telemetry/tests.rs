use super::*;
use crate::signals::{Sample, Signal};

/// 2026-05-28 20:10:00 UTC.
const MAY_28: f64 = 1_779_999_000.0;
const DAY: f64 = 86_400.0;

#[track_caller]
fn samples(text: &str, signal: Signal) -> Vec<Sample> {
    parse(text).unwrap().nodes[0].signals[&signal].clone()
}

#[track_caller]
fn values(text: &str, signal: Signal) -> Vec<f64> {
    samples(text, signal).iter().map(|sample| sample.value).collect()
}

#[track_caller]
fn memory(text: &str) -> Vec<f64> {
    values(text, Signal::Memory)
}

#[track_caller]
fn times(text: &str) -> Vec<f64> {
    samples(text, Signal::Memory).iter().map(|sample| sample.time).collect()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

#[track_caller]
fn assert_refused(text: &str, parts: &[&str]) {
    let Err(message) = parse(text) else { panic!("{text:?} was read") };
    assert_mentions(&message, parts);
}

#[track_caller]
fn assert_noted(text: &str, parts: &[&str]) {
    assert_mentions(&parse(text).unwrap().notes.join("\n"), parts);
}

/// Returns a file with two memory values, whose columns are separated by semicolons.
fn with_memory(first: &str, second: &str) -> String {
    format!("time;memory_used\n1;{first}\n2;{second}\n")
}

fn with_times(column: &str, first: &str, second: &str) -> String {
    format!("{column},memory_used\n{first},1\n{second},2\n")
}

#[test]
fn a_later_value_settles_the_decimal_mark() {
    let decimal_commas = [("0,5", 0.5), ("1,23", 1.23), ("0,123", 0.123), ("1234,567", 1234.567), ("1,5E+09", 1.5e9)];
    let grouped = [("1.234,5", 1234.5), ("1.234.567", 1_234_567.0), ("1\u{a0}234,567", 1234.567)];
    for (proof, value) in decimal_commas.into_iter().chain(grouped) {
        assert_eq!(memory(&with_memory("1,234", proof)), [1.234, value]);
        assert_eq!(memory(&with_memory("1.234", proof)), [1234.0, value]);
    }
    for (proof, value) in [("1,234,567", 1_234_567.0), ("1,234.5", 1234.5), ("0.5", 0.5), ("1'234.567", 1234.567)] {
        assert_eq!(memory(&with_memory("1,234", proof)), [1234.0, value]);
        assert_eq!(memory(&with_memory("1.234", proof)), [1.234, value]);
    }
    assert_eq!(memory("time,memory_used\n1,\"4,000,000\"\n2,\"4,000\"\n"), [4e6, 4e3]);
}

#[test]
fn another_metric_settles_the_decimal_mark_and_an_identifier_does_not() {
    assert_eq!(memory("time;memory_used;load\n1;1,234;0,5\n2;2;1\n"), [1.234, 2.0]);
    assert_refused("time;memory_used;job_id;cpus\n1;1,234;12.5;0,1\n2;2;12.5;0,1\n", &["1.234", "1234"]);
    assert_eq!(memory("time,host,memory_used\n1,10.100.200.100,1.234\n2,10.100.200.100,2\n"), [1.234, 2.0]);
}

#[test]
fn a_number_with_two_readings_is_refused() {
    assert_eq!(
        parse(&with_memory("7", "1,234")).err().unwrap(),
        "line 3: memory_used: \"1,234\" is 1.234 with decimal commas and 1234 with decimal points, \
         and no other value shows which the file has: write the numbers without thousands separators \
         and with a decimal point, and separate the columns with commas"
    );
    assert_refused("time,memory_used\n1,\"1,234\"\n2,5\n", &["line 2: memory_used: \"1,234\""]);
    assert_refused(&with_memory("1.234", "7"), &["line 2: memory_used: \"1.234\" is 1234 with", "and 1.234 with"]);
    assert_eq!(memory("time,memory_used\n1,1.234\n2,7\n"), [1.234, 7.0]);
    assert_eq!(memory("time;memory_used;load\n1;1;1,234\n2;2;1\n"), [1.0, 2.0]);
}

#[test]
fn a_file_with_both_decimal_marks_is_refused() {
    let text = with_memory("0,5", "0.5");
    let conflict = "line 3: memory_used: \"0.5\" needs a decimal point, but line 2: memory_used: \"0,5\" needs a";
    assert_refused(&text, &[conflict]);
    assert_refused(&(text + "3;1,234\n"), &["line 4: memory_used: \"1,234\" is 1.234 with", "and 1234 with", conflict]);
}

#[test]
fn a_malformed_number_is_a_gap() {
    for malformed in ["1,23,456", "1.2.3", "1,234.5,6", "12 34", "much", "inf", "1e30"] {
        let text = with_memory("1", "2") + &format!("3;{malformed}\n4;NaN\n");
        assert_eq!(memory(&text), [1.0, 2.0]);
        assert_noted(&text, &[&format!("line 4: memory_used: \"{malformed}\" is no number (taken as a gap)")]);
    }
}

#[test]
fn lines_are_counted_with_any_line_ending() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["Node 7", "", "time;memory_used", "1;1", "", "2;1,234", ""].join(ending);
        assert_refused(&text, &["line 6: "]);
    }
}

#[test]
fn the_separator_and_the_header_are_found() {
    for text in [
        "time\tmemory_used\n1\t5\n2\t6\n",
        "time | memory_used\n1 | 5\n2 | 6\n",
        "time, memory_used\n1, 5\n2, 6\n",
        "  time   memory_used\n     1             5\n    20             6\n",
        "sep=;\n\"time\";\"memory_used\";\"a;b, c\"\n1;5;x\n2;6;y\n",
        "From start to end the time in seconds\ntime,memory_used\n1,5\ntime,memory_used\n2,6\n",
    ] {
        assert_eq!(memory(text), [5.0, 6.0], "{text}");
    }
}

#[test]
fn a_file_whose_rows_would_be_misread_is_refused() {
    let appended = "time,memory_used,cpu_user\n1,5,1\n2,6,1\ntime,cpu_user,memory_used\n3,1,7\n";
    assert_refused(appended, &["line 4: it is a second header"]);
    assert_refused("time,memory_used,note\n1,5,\n2,6,\"oops\n3,7,\n", &["line 3: a quote is opened"]);
    assert_refused("time,memory_used\n1,1,234\n2,1,235\n", &["line 2: it has 3 cells, and the header 2"]);
}

#[test]
fn another_date_settles_the_order_of_day_and_month() {
    let may_12 = MAY_28 - 16.0 * DAY;
    for (first, second) in [
        ("12/05/2026 20:10:00", "28/05/2026 20:10:00"),
        ("5/12/2026 8:10:00 PM", "5/28/2026 8:10 PM"),
        ("12.05.2026 20:10", "28.05.2026 20:10"),
        ("2026/05/12 20:10:00", "28 May 2026 20:10:00"),
        ("2026-05-12 20:10:00 UTC", "2026-05-28T22:10:00+02:00"),
    ] {
        assert_eq!(times(&with_times("time", first, second)), [may_12, MAY_28], "{first}");
    }
    assert_eq!(times(&with_times("time", "12.05.2026 20:10:00", "12.05.2026 20:10:01"))[0], may_12);
}

#[test]
fn a_date_with_two_readings_is_refused() {
    assert_refused(
        &with_times("time", "05/06/2026 10:00:00", "05/06/2026 10:00:01"),
        &["line 2: time: \"05/06/2026 10:00:00\" is 2026-06-05 with the day first and 2026-05-06 with the month"],
    );
    assert_refused(
        &with_times("time", "28/05/2026 10:00:00", "05/29/2026 10:00:00"),
        &["line 2: time: \"28/05/2026 10:00:00\" has the day first, but line 3"],
    );
    assert_refused(&with_times("time", "05/06/26 10:00:00", "05/06/26 10:00:01"), &["line 2", "is no time"]);
}

#[test]
fn the_unit_of_a_time_is_stated_or_evident() {
    for zeros in ["", "000", "000000", "000000000"] {
        let text = with_times("time", &format!("1779999000{zeros}"), &format!("1779999001{zeros}"));
        assert_eq!(times(&text), [MAY_28, MAY_28 + 1.0]);
    }
    assert_eq!(times(&with_times("Time (ms)", "0", "1500")), [0.0, 1.5]);
    assert_eq!(times(&with_times("time [min]", "1", "2")), [60.0, 120.0]);
    assert_eq!(times(&with_times("time (s)", "46170.5", "46171.5")), [46170.5, 46171.5]);
    assert_refused(&with_times("time", "46170.5", "46170.6"), &["a spreadsheet's count of days"]);
    assert_refused(&with_times("time", "20260528201000", "20260528201001"), &["line 2", "is no Unix time"]);
    assert_refused(&with_times("time (CET)", "1", "2"), &["time (CET): its unit must be"]);
}

#[test]
fn the_unit_of_a_value_is_applied() {
    assert_eq!(memory("time;memory_used (MiB)\n1;1\n2;2\n"), [1_048_576.0, 2_097_152.0]);
    assert_eq!(memory("time,\"memory_used, GB\"\n1,1\n2,2\n"), [1e9, 2e9]);
    assert_eq!(memory("time,MemTotal [kB],MemAvailable (MiB)\n1,3072,1\n2,3072,2\n"), [2_097_152.0, 1_048_576.0]);
    assert_eq!(memory("time,metric,value,unit\n1,memory_used,1,KiB\n2,memory_used,2,B\n"), [1024.0, 2.0]);
    assert_refused("time,memory_used (%)\n1,1\n2,2\n", &["memory_used (%) is not used, as its unit must be B"]);
    assert_noted(&with_memory("4000", "4100"), &["memory_used is read as bytes, and is at most 4100"]);
}

#[test]
fn the_csv_of_a_jobs_report_is_read() {
    let text = "metric,chart,line,unit,from,to,min,mean,max\n\
                memory_used,The node's memory,n1,B,2026-05-28T20:09:00Z,2026-05-28T20:10:00Z,1,2.125,3\n\
                memory_used,The node's memory,n1,B,2026-05-28T20:10:00Z,2026-05-28T20:11:00Z,,,\n\
                memory_used,The node's memory,n1,B,2026-05-28T20:11:00Z,2026-05-28T20:12:00Z,3,4,5\n\
                load,Load,n1,,2026-05-28T20:09:00Z,2026-05-28T20:10:00Z,1,1,1\n";
    assert_eq!(parse(text).unwrap().nodes[0].node.as_deref(), Some("n1"));
    assert_eq!(times(text), [MAY_28, MAY_28 + 120.0]);
    assert_eq!(memory(text), [2.125, 4.0]);
}

#[test]
fn repeated_columns_must_agree() {
    let joined = "#Time,host,memory_used,#Time,host,memory_used\n1.01,n1,5,1.02,n1,5\n2.01,n1,,2.02,n1,6\n";
    assert_eq!(memory(joined), [5.0, 6.0]);
    assert_refused(
        "time,memory_used,Memory_Used\n1,5,5\n2,6,7\n",
        &["line 3: memory_used: \"6\" in column 2 differs from \"7\" in column 3 (Memory_Used)"],
    );
    assert_refused("time,time,memory_used\n1,9,5\n2,10,6\n", &["line 2: time: \"1\" in column 1 differs"]);
    assert_refused("time,host,host,memory_used\n1,a,b,5\n", &["line 2: host: \"a\" in column 2 differs"]);
    assert_refused("time,metric,mean,value\n1,memory_used,1,2\n", &["mean, value could hold the values"]);
    assert_noted("timestamp,time,memory_used\n8,1,5\n9,2,6\n", &["read from time, and not from timestamp"]);
}

#[test]
fn conflicting_values_for_one_time_are_noted_if_rare_and_refused_if_common() {
    let rare = "time,memory_used\n1,5\n2,6\n2,9\n3,7\n3,7\n";
    assert_eq!(memory(rare), [5.0, 6.0, 7.0]);
    assert_noted(rare, &["memory_used is both 6 and 9 at the time 2"]);
    let two_nodes = "time,server,memory_used\n1,a,5\n1,b,8\n2,a,6\n2,b,9\n";
    assert_refused(two_nodes, &["memory_used is both 5 and 8 at the time 1", "a column host"]);
    assert_eq!(parse(&two_nodes.replace("server", "host")).unwrap().nodes.len(), 2);
}

#[test]
fn context_switches_are_a_counter_only_among_ldms_cpu_columns() {
    let file = |names: &str| format!("time,MemTotal,MemAvailable,{names}\n1,9,1,1,1,100\n2,9,1,1,1,130\n");
    let rates = |names: &str| values(&file(names), Signal::ContextSwitches);
    assert_eq!(rates("pgfault,procs_running,context_switches"), [30.0, 30.0]);
    assert_eq!(rates("cpu_user,cpu_system,context_switches"), [100.0, 130.0]);
    assert_eq!(rates("cpu_user,pgfault,procstat.context_switches"), [30.0, 30.0]);
    assert_eq!(rates("cpu_user,pgfault,context_switches (1/s)"), [100.0, 130.0]);
    assert_refused(&file("cpu_user,pgfault,context_switches"), &["LDMS's counter or gridscope's rate"]);
}

#[test]
fn percentages_are_not_taken_for_tick_counters() {
    let text = "time,memory_used,user,sys,idle\n1,5,90,1,9\n2,5,80,1,19\n3,5,90,1,9\n4,5,80,1,19\n5,5,90,1,9\n";
    assert_noted(text, &["keep falling, are not used: idle, user"]);
    assert!(!parse(text).unwrap().nodes[0].signals.contains_key(&Signal::CpuUser));
}

#[test]
fn missing_and_unknown_columns_are_named() {
    assert_refused(" \n", &["it is empty"]);
    assert_refused(
        "when,memory_used\n1,2\n",
        &["the column time is missing; unknown columns, which are not used: when"],
    );
    assert_refused("time,wind\n1,2\n", &["columns are missing or empty: memory_used, or LDMS's", "wind"]);
    assert_refused(
        "time,meminfo.MemTotal,colour\n1,2,red\n2,2,red\n",
        &["columns are missing or empty: meminfo.MemAvailable;", "colour"],
    );
    assert_refused("time,memory_used\n", &["fewer than two readings"]);
}

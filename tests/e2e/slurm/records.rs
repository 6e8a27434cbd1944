//! Slurm's records in the shapes that real centres have them.

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::*;

const MIB: f64 = 1_048_576.0;
const GIB: f64 = 1024.0 * MIB;
/// 2026-03-03T00:00:00Z
const MIDNIGHT: i64 = 1_772_496_000;
const HOUR: i64 = 3600;

/// Imports each table as a file of its own.
fn of_tables(tables: &[impl AsRef<str>]) -> Bench {
    let bench = Bench::new();
    for (number, table) in tables.iter().enumerate() {
        bench.run(&["import", &bench.write(&format!("table-{number}"), table.as_ref()), "--tz", "UTC"]);
    }
    bench
}

fn read_case(name: &str) -> String {
    std::fs::read_to_string(case(&format!("slurm/{name}"))).unwrap()
}

fn of_case(name: &str) -> Bench {
    Bench::of_cases(&[&format!("slurm/{name}")])
}

fn core_hours(bench: &Bench) -> f64 {
    bench.json(&["usage"]).as_array().unwrap().iter().map(|row| row["coreSeconds"].as_f64().unwrap()).sum::<f64>()
        / 3600.0
}

/// Fields of each job, from GraphQL.
fn fields(bench: &Bench, names: &str) -> Value {
    let gateway = Gateway::start(bench, &["serve"]);
    pick(&gateway.ask(&format!("{{ jobs {{ nodes {{ {names} }} }} }}"))["jobs"]["nodes"], names)
}

#[test]
fn a_truncated_job_is_one_attempt_in_any_order() {
    let [first, second] = ["truncate-day1.sacct", "truncate-day2.sacct"].map(read_case);
    let whole = second.replace("2026-03-03T00:00:00", "2026-03-02T18:00:00").replace("|04:00:00|", "|10:00:00|");
    let joined = format!("{first}{}", second.split_once('\n').unwrap().1);
    let without_submit = |table: &str| table.replace("Submit|", "").replace("2026-03-02T17:00:00|", "");
    for tables in [
        vec![first.clone(), second.clone()],
        vec![second.clone(), first.clone()],
        vec![second.clone(), whole.clone(), first.clone()],
        vec![whole.clone(), second.clone()],
        vec![joined],
        vec![without_submit(&second), without_submit(&first)],
        vec![without_submit(&second), whole],
    ] {
        let bench = of_tables(&tables);
        let found = pick(&bench.attempts(), "retry state started ended wallSeconds");
        assert_eq!(
            found,
            json!([[0, "succeeded", "2026-03-02T18:00:00Z", "2026-03-03T04:00:00Z", 36_000]]),
            "{tables:?}"
        );
        assert_eq!(core_hours(&bench), 100.0);
    }
}

/// The real `sacct --truncate` gives each window the final state, and the whole figures of each step in it.
#[test]
fn the_days_of_a_finished_job_count_each_step_once() {
    let header = "JobID|User|State|ExitCode|Submit|Start|End|NCPUS|NodeList|TotalCPU|TRESUsageInTot\n";
    let day = |from: i64, to: i64, steps: &[(&str, i64)]| {
        let times = format!("{}|{}|{}", MIDNIGHT - 7 * HOUR, MIDNIGHT + from * HOUR, MIDNIGHT + to * HOUR);
        let total: i64 = steps.iter().map(|(_, hours)| hours).sum();
        let rows =
            steps.iter().map(|(id, hours)| format!("7.{id}||COMPLETED|0:0|{times}|1|n1|{hours}:00:00|mem={hours}G\n"));
        format!("7|ada|FAILED|3:0|{times}|1|n1|{total}:00:00|\n{}", rows.collect::<String>())
    };
    let days =
        [day(-6, 0, &[("0", 20)]), day(0, 24, &[("0", 20)]), day(24, 48, &[("1", 25)]), day(48, 50, &[("1", 25)])];
    let file = |days: &[&String]| format!("{header}{}", days.iter().map(|day| day.as_str()).collect::<String>());
    for tables in [
        [3, 0, 2, 1].map(|number| file(&[&days[number]])).to_vec(),
        vec![file(&[&days[0]]), file(&[&days[3]])],
        vec![file(&days.each_ref())],
    ] {
        let found = pick(&of_tables(&tables).attempts(), "state exitCode wallSeconds cpuSeconds memoryBytes");
        assert_eq!(found, json!([["failed", 3, 56 * HOUR, 45.0 * 3600.0, 25.0 * GIB]]), "{tables:?}");
    }
}

#[test]
fn rows_that_share_an_id_are_each_a_job_however_they_are_sorted() {
    let table = read_case("repeated-id.csv");
    let (header, rows) = table.split_once('\n').unwrap();
    let reversed = format!("{header}\n{}\n", Vec::from_iter(rows.lines().rev()).join("\n"));
    let in_turn = (9..14).map(|hour| {
        format!("300,ann,COMPLETED,2026-03-02 08:00:00,2026-03-02 {hour:02}:00:00,2026-03-02 {}:00:00,3\n", hour + 1)
    });
    let in_turn = format!("{header}\n{}", in_turn.collect::<String>());
    for tables in [vec![table.clone()], vec![table.clone(), reversed.clone()], vec![reversed, table], vec![in_turn]] {
        let bench = of_tables(&tables);
        assert_eq!(
            pick(&bench.attempts(), "schedulerId retry state"),
            Value::from(vec![json!(["300", 0, "succeeded"]); 5])
        );
        assert_eq!(core_hours(&bench), 15.0);
    }
}

#[test]
fn the_per_cpu_flag_is_no_amount_of_memory() {
    assert_eq!(
        pick(&of_case("reqmem-flag.sacct").attempts(), "requestedMemoryBytes"),
        json!([[24_000.0 * MIB], [null], [64.0 * GIB], [8.0 * GIB]])
    );
}

#[test]
fn no_val_and_infinite_are_unknown_values_and_are_counted() {
    let table = "JobID|State|Start|End|ElapsedRaw|TimelimitRaw|NCPUS|ReqCPUS|ReqMem|AllocTRES|MaxRSS\n\
        1|COMPLETED|1780000000|1780003600|4294967294|4294967295|4294967294|2|4294967294Mn|gres/gpu=18446744073709551614,node=1|\n\
        1.batch|COMPLETED|1780000000|1780003600|3600||2||||4294967294K\n";
    let bench = Bench::new();
    assert_mentions(&text(&bench.try_run(&["import", &bench.write("saved", table)]).stderr), &["NO_VAL", "6 values"]);
    assert_eq!(
        pick(&bench.attempts(), "wallSeconds cpus gpus requestedWallSeconds requestedMemoryBytes memoryBytes"),
        json!([[3600, 2, 0, null, null, null]])
    );
}

#[test]
fn impossible_cpu_time_stays_out_of_the_total() {
    let efficiency = of_case("impossible-cpu.sacct").json(&["usage"])[0]["cpuEfficiency"].as_f64().unwrap();
    assert!((efficiency - 0.1).abs() < 1e-9, "{efficiency}");
}

#[test]
fn the_memory_of_steps_adds_up_only_while_they_overlap() {
    let memory = |table: String| of_tables(&[table]).attempts()[0]["memoryBytes"].as_f64().unwrap() / GIB;
    let [concurrent, serial] = ["concurrent-steps.sacct", "serial-steps.sacct"].map(read_case);
    assert_eq!([memory(concurrent.clone()), memory(serial.clone())], [56.0, 14.0]);
    // The batch script's own program runs beside each step.
    assert_eq!(memory(serial.replace("mem=10M", "mem=20G")), 34.0);
    assert_eq!(memory(concurrent.replace("mem=64G", "mem=40G")), 40.0);
    assert_eq!(memory(concurrent.replace("Start|End", "Other|Another")), 56.0);
}

#[test]
fn a_step_that_ran_out_of_memory_is_kept_among_hundreds() {
    let failed: String = (0..300).map(|step| format!("1.{step}|FAILED|1:0\n")).collect();
    let bench = of_tables(&[format!("JobID|State|ExitCode\n1|FAILED|1:0\n{failed}1.300|OUT_OF_MEMORY|0:125\n")]);
    let steps = bench.json(&["job", "1"])["steps"].take();
    assert_eq!(pick(steps.as_array().unwrap().last().unwrap(), "id state"), json!(["300", "OUT_OF_MEMORY"]));
}

#[test]
fn each_pending_reason_has_its_own_words() {
    let bench = of_case("reasons.squeue");
    for (id, words) in [("1", "QOS is not valid"), ("2", "no group"), ("3", "too many times"), ("4", "was deleted")] {
        assert_mentions(&bench.run(&["why", id]), &[words]);
    }
}

#[test]
fn every_reason_that_slurm_can_give_is_in_the_catalogue() {
    let unknown = &gridscope_schema::catalogue::slurm("SomethingNew").meaning;
    let reasons = std::fs::read_to_string(repository().join("tests/slurm/reasons.txt")).unwrap();
    let missing = reasons.lines().filter(|reason| gridscope_schema::catalogue::slurm(reason).meaning == *unknown);
    assert_eq!(Vec::from_iter(missing), [""; 0]);
}

#[test]
fn a_table_that_has_been_through_a_spreadsheet_reads_as_before() {
    let header = "JobID,User,State,ExitCode,Start,Elapsed,NCPUS";
    let job = "1001,ada,FAILED,137:00:00,2026-06-03T09:00:00,2:30:00,1024";
    let step = "1001,,FAILED,1:00,2026-06-03T09:10:00,0:30:00,4";
    for table in [
        format!("{header}\r\n{job}\r\n{step}\r\n,,,,,,\r\n"),
        format!("{header}\r{job}\r"),
        format!("{header}\n{job}\n").replace(',', ";").replace("1024", "1.024"),
        format!("{header}\n{job}\n").replace("1024", "\"1,024\""),
        format!("Unnamed: 0,{header},CPU Efficiency (%)\n0,{job}.0,12.5\n"),
        format!("\"\",{header}\n\"1\",{job}\n"),
    ] {
        let found = pick(&of_tables(&[&table]).attempts(), "job user state exitCode wallSeconds cpus");
        assert_eq!(found, json!([["1001", "ada", "failed", 137, 9000, 1024]]), "{table}");
    }
    let bench = Bench::new();
    let output =
        bench.try_run(&["import", &bench.write("saved", format!("{header}\n{job}\n").replace("1024", "2.000"))]);
    assert_mentions(&text(&output.stderr), &["saved:2", "\"2.000\"", "ambiguous"]);
}

#[test]
fn a_job_without_a_state_keeps_its_hours_and_wastes_none() {
    let bench = of_tables(&["JobID|User|Start|End|NCPUS\n1|ada|1790000000|1790036000|10\n"]);
    assert_eq!(pick(&bench.attempts(), "state"), json!([["unknown"]]));
    assert_eq!(pick(&bench.json(&["usage"]), "coreSeconds wastedCoreSeconds"), json!([[360_000.0, 0.0]]));
}

#[test]
fn a_name_that_is_cut_short_or_a_number_in_its_place_doubles_no_job() {
    let table = |column: &str, user: &str| {
        format!("JobID|{column}|State|Submit|Start|End|NCPUS\n1|{user}|COMPLETED|1790000000|1790000000|1790003600|1\n")
    };
    let bench = of_tables(&[table("User", "adalovela+"), table("UID", "1004"), table("User", "adalovelace")]);
    assert_eq!((pick(&bench.attempts(), "user"), core_hours(&bench)), (json!([["adalovelace"]]), 1.0));
}

#[test]
fn an_array_task_counts_once_beside_its_raw_id_in_any_order() {
    let start = archive::START;
    let figures = format!("alpha|ada|COMPLETED|{start}|{}|4|e001", start + HOUR);
    let columns = "Cluster|User|State|Start|End|NCPUS|NodeList";
    let task = |bench: &Bench| bench.write("task", format!("JobID|JobIDRaw|{columns}\n5000_1|5001|{figures}\n"));
    let sources: [&dyn Fn(&Bench); 3] = [
        &|bench| _ = bench.run(&["import", &task(bench)]),
        &|bench| bench.import(&format!("JobIDRaw|{columns}\n5001|{figures}\n")),
        &|bench| {
            let data = json!({ "cpu_load": archive::by_node("", [json!(vec![2.0; 60])]) });
            bench.import_archived(5001, 1, HOUR, data, json!({ "arrayJobId": 5000 }));
        },
    ];
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let bench = Bench::new();
        for source in order {
            sources[source](&bench);
        }
        assert_eq!((pick(&bench.attempts(), "job task"), core_hours(&bench)), (json!([["5000_1", "5000"]]), 4.0));
        assert_eq!(bench.json(&["job", "5000_1"])["footprint"]["metrics"][0]["mean"], 2.0, "{order:?}");
        for import in bench.json(&["import", "--list"]).as_array().unwrap() {
            bench.run(&["import", "--withdraw", import["id"].as_str().unwrap()]);
        }
        assert_eq!(bench.attempts(), json!([]));
    }
    // Once the ids have wrapped, 5001 is a job of its own.
    let later = format!("JobIDRaw|{columns}\n5001|alpha|ada|COMPLETED|1790000000|1790003600|4|e001\n");
    let bench = of_tables(&[later]);
    sources[0](&bench);
    assert_eq!(core_hours(&bench), 8.0);
}

#[test]
fn a_whole_exit_code_outranks_an_ambiguous_one_in_any_order() {
    let accounts = "JobID|User|State|ExitCode|Submit|Start|End\n9|ada|FAILED|9:0|1790000000|1790000000|1790000060\n";
    let log = "JobId=9 UserId=ada(5) GroupId=g(5) Name=a JobState=FAILED Partition=p StartTime=1790000000 EndTime=1790000060 \
        NodeList=n1 WorkDir=/w SubmitTime=1790000000 ExitCode=137:0 \n";
    assert_eq!(fields(&of_tables(&[accounts]), "exitCode alternativeExitCode"), json!([[9, 137]]));
    for tables in [[accounts, log], [log, accounts]] {
        assert_eq!(fields(&of_tables(&tables), "exitCode alternativeExitCode"), json!([[137, null]]));
    }
}

#[test]
fn a_table_without_its_header_is_read_with_its_columns_named() {
    let columns = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,ExitCode,\
        State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName";
    let row = read_case("no-header.sacct");
    for table in [row.clone(), row.replace('\n', "|\n"), row.replace('|', "\t"), row.replace('|', "^^")] {
        let bench = Bench::new();
        bench.run(&["import", &bench.write("saved", table), "--columns", columns, "--tz", "UTC"]);
        assert_eq!(
            (pick(&bench.attempts(), "job user name"), core_hours(&bench)),
            (json!([["301", "ann", "sim"]]), 16.0)
        );
    }
    let output = Bench::new().try_run(&["import", &case("slurm/no-header.sacct"), "--columns", "JobID,User,State"]);
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&text(&output.stderr), &["names 3 columns", "26 fields"]);
}

#[test]
fn the_jobcomp_log_an_indexed_table_and_a_search_result_are_read() {
    let keys = "schedulerId state wallSeconds cpus";
    assert_eq!(pick(&of_case("jobcomp.log").attempts(), keys), json!([["302", "succeeded", 7200, 8]]));
    assert_eq!(pick(&of_case("snakemake-report.csv").attempts(), keys), json!([["146", "unknown", 1200, 1]]));
    let response: Value =
        serde_json::from_slice(&std::fs::read(case("htcondor/adstash-search.json")).unwrap()).unwrap();
    let hits = &response["hits"]["hits"];
    for file in
        [format!("{response}"), format!("{response:#}\n{response:#}"), format!("{hits}"), format!("{}\n", hits[0])]
    {
        assert_eq!(pick(&of_tables(&[file]).attempts(), keys), json!([["7.0", "succeeded", 60, 1]]));
    }
}

#[test]
fn a_real_jobcomp_log_has_its_requeues_arrays_and_whole_exit_codes() {
    let bench = Bench::new();
    bench.run(&["import", &crate::slurm::imports::recorded("truncate/jobcomp.log"), "--tz", "UTC"]);
    let expected = json!([
        ["1002", 0, "evicted", null, 2, "wrap"],
        ["1002", 1, "succeeded", 0, 12, "wrap"],
        ["1003_1", 0, "succeeded", 0, 8, "wrap"],
        ["1003_2", 0, "succeeded", 0, 8, "wrap"],
        ["1004", 0, "succeeded", 0, 2, "wrap"],
        ["1001", 0, "failed", 137, 14, "a b=c"],
    ]);
    let keys = "job retry state exitCode wallSeconds name";
    assert_eq!(pick(&bench.attempts(), keys), expected);
    // The accounts of the same jobs, in three windows.
    bench.run(&["import", &crate::slurm::imports::recorded("truncate"), "--tz", "UTC"]);
    assert_eq!(pick(&bench.attempts(), keys), expected);
}

#[test]
fn real_truncated_output_adds_up_to_the_whole() {
    let [pieces, whole] = [&["window-3.txt", "window-1.txt", "window-2.txt"][..], &["whole.txt"]].map(|names| {
        let read =
            |name| std::fs::read_to_string(crate::slurm::imports::recorded(&format!("truncate/{name}"))).unwrap();
        of_tables(&Vec::from_iter(names.iter().map(read))).attempts()
    });
    let keys = "job retry state started ended wallSeconds";
    assert_eq!(pick(&pieces, keys), pick(&whole, keys));
    for (piece, whole) in pieces.as_array().unwrap().iter().zip(whole.as_array().unwrap()) {
        // Slurm rounds each step's CPU time to the millisecond.
        assert!((piece["cpuSeconds"].as_f64().unwrap() - whole["cpuSeconds"].as_f64().unwrap()).abs() < 0.005);
    }
}

#[test]
fn a_file_that_gives_nothing_exits_1_and_says_what_it_seems_to_be() {
    let no_header = read_case("no-header.sacct");
    for (content, words) in [
        (no_header.as_str(), "without its header line: name its columns with --columns"),
        ("", "an empty file"),
        ("JobID|User|State\n", "a table of sacct or squeue, with no job"),
        ("JobID|User|State\n1.0||FAILED\n", "no job in it can be read"),
        ("PK\x03\x04rest", "a spreadsheet"),
        ("\n-- Schedd: ap1 : <10.0.0.1:9618>\nOWNER BATCH_NAME SUBMITTED\n", "save it again with -long"),
        ("JobID|MaxRSS|AveCPU\n1.0|5K|00:01\n", "sstat"),
        ("#!/bin/sh\nN=1\n", "a script"),
        ("{\"name\": \"a\"}\n", "JSON"),
        ("{\"took\": 1, \"hits\": {\"hits\": []}}", "a search in Elasticsearch, with no job"),
    ] {
        let bench = Bench::new();
        let output = bench.try_run(&["import", &bench.write("saved", content)]);
        assert_eq!(output.status.code(), Some(1), "{content}");
        assert_mentions(&text(&output.stderr), &["saved: ", words]);
    }
}

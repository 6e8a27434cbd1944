//! Runs the probes on a folder that imitates a node's `/proc`, `/sys` and `/dev`.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gridscope_schema::series::{Chunk, EventKind, TimeSeries};
use tempfile::TempDir;

use super::job_identity::{CgroupId, JobCgroup};
use super::probe::Recorder;
use super::*;

const GIB: u64 = 1 << 30;

fn write_files(root: &Path, files: &[(&str, String)]) {
    for (name, content) in files {
        std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        std::fs::write(root.join(name), content).unwrap();
    }
}

/// Takes two samples ten seconds apart, and returns the second. `files_at_step` gives the node's files at step 1 and 2.
fn second_sample<const N: usize>(
    make_probe: impl Fn(&Path) -> Probe,
    files_at_step: impl Fn(u64) -> [(&'static str, String); N],
) -> ProbeOutput {
    let root = TempDir::new().unwrap();
    let mut recorder = Recorder::default();
    let mut probe = make_probe(root.path());
    for step in 1..=2 {
        write_files(root.path(), &files_at_step(step));
        recorder.start_sample(step as i64 * 10, 10.0);
        probe(&mut recorder).unwrap();
    }
    recorder.output
}

/// Formats the first point of each time series as `METRIC ID VALUE/LIMIT`.
fn format_series(chunk: &Chunk) -> Vec<String> {
    let format_one = |(key, series): (&TimeSeriesKey, &TimeSeries)| {
        let (_, value) = series.points[0];
        let value = value.map_or("gap".into(), |value| format!("{}", (value * 1e3).round() / 1e3));
        let limit = series.limit.map(|limit| format!("/{limit}")).unwrap_or_default();
        format!("{} {} {value}{limit}", key.metric, key.id)
    };
    chunk.series.iter().map(format_one).collect()
}

#[test]
fn cores_keep_their_numbers_when_one_is_offline() {
    let output = second_sample(
        |root| system::cpu_probe(root.into()),
        |n| {
            let line = |id: &str, [user, system, idle]: [u64; 3]| {
                format!("cpu{id} {} 0 {} {} {} 0 0 9 {} 0\n", user * n, system * n, idle * n, 9 - n, user * n)
            };
            [
                (
                    "proc/stat",
                    line(" ", [100, 20, 80]) + &line("0", [90, 10, 0]) + &line("2", [10, 10, 80]) + "intr 5\n",
                ),
                ("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "3000000\n".into()),
                ("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "2500000\n".into()),
            ]
        },
    );
    let expected = [
        "cpu_frequency 0 2500000000",
        "cpu_frequency 2 gap",
        "cpu_iowait  0",
        "cpu_system  10",
        "cpu_used  60",
        "cpu_used 0 100",
        "cpu_used 2 20",
        "cpu_user  50",
    ];
    assert_eq!(format_series(&output.hosts[THIS_HOST]), expected);
    assert_eq!((output.hardware.cpus, output.hardware.peaks["cpu_frequency"]), (Some(2), 3e9));
}

#[test]
fn devices_count_once_and_in_bytes() {
    let read_all = |root: &Path, recorder: &mut Recorder| {
        let all = [
            system::memory,
            system::load,
            devices::network,
            devices::infiniband,
            devices::disks,
            file_systems::lustre,
            file_systems::nfs,
            sensors::power,
            sensors::temperature,
        ];
        all.iter().try_for_each(|read| read(root, recorder))
    };
    let output = second_sample(
        |root| probe::stateless(root, read_all),
        |n| {
            let interface = |name| format!("{name}: {} 1 0 0 0 0 0 0 {} 1 0 0 0 0 0 0\n", 1000 * n, 500 * n);
            let disk = |name| format!("8 0 {name} 1 0 {} 0 1 0 {} 0 0 0 0\n", 10 * n, 20 * n);
            let mount = |at| {
                format!(
                    "device files:/home/ada mounted on {at} with fstype nfs4 statvers=1.1\n\tbytes:\t1 2 3 4 {} {} 7 8\n",
                    70 * n,
                    30 * n
                )
            };
            [
                ("proc/meminfo", "MemTotal:   1000 kB\nMemFree: 1 kB\nMemAvailable:    750 kB\n".into()),
                ("proc/loadavg", "2.50 1.00 1.00 3/400 5000\n".into()),
                (
                    "proc/pressure/io",
                    format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull total=0\n", 2_500_000 * n),
                ),
                ("proc/net/dev", "Inter-|\n face |\n".to_owned() + &["lo", "eth0", "bond0"].map(interface).concat()),
                ("sys/class/net/eth0/device", String::new()),
                ("proc/diskstats", ["sda", "sda1", "dm-0"].map(disk).concat()),
                ("sys/block/sda/device", String::new()),
                ("sys/class/infiniband/mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)\n".into()),
                ("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data", (1000 * n).to_string()),
                ("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", u32::MAX.to_string()),
                ("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_packets", (1000 * n).to_string()),
                ("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_packets", "N/A (no PMA)".into()),
                (
                    "proc/fs/lustre/llite/work-ffff9a/stats",
                    format!(
                        "snapshot_time 1.5 secs\nread_bytes 3 samples [bytes] 1 9 {}\nopen {} samples [regs]\n",
                        500 * n,
                        20 * n
                    ),
                ),
                ("proc/self/mountstats", mount("/home") + &mount("/again")),
                ("sys/class/powercap/intel-rapl:1/name", "package-1\n".into()),
                (
                    "sys/class/powercap/intel-rapl:1/energy_uj",
                    ((3_000_000_000 + 1_500_000_000 * (n - 1)) % 4_000_000_000).to_string(),
                ),
                ("sys/class/powercap/intel-rapl:1/max_energy_range_uj", "4000000000".into()),
                ("sys/class/powercap/intel-rapl:1:0/name", "core\n".into()),
                ("sys/class/powercap/intel-rapl:1:0/energy_uj", n.to_string()),
                ("sys/class/hwmon/hwmon3/name", "coretemp\n".into()),
                ("sys/class/hwmon/hwmon3/temp1_input", "54000".into()),
                ("sys/class/hwmon/hwmon3/temp2_input", "61500".into()),
            ]
        },
    );
    let expected = "cpu_power 1 150, disk_read sda 512, disk_write sda 1024, infiniband_in mlx5_0/1 400/25000000000, \
        infiniband_out mlx5_0/1 gap/25000000000, infiniband_packets_in mlx5_0/1 100, load  2.5, lustre_opens work 2, \
        lustre_read work 50, lustre_write work 0, memory_used  256000/1024000, network_in eth0 100, network_out eth0 50, \
        nfs_read files 7, nfs_write files 3, pressure_io  25, temperature coretemp 61.5";
    assert_eq!(format_series(&output.hosts[THIS_HOST]).join(", "), expected);
}

#[test]
fn gpfs_is_read_through_mmpmon() {
    let probe_with_fake_mmpmon = |root: &Path| {
        write_files(root, &[("usr/lpp/mmfs/bin/keep", String::new())]);
        // A script that this process wrote could be busy while another test forks.
        let script =
            format!("printf '#!/bin/sh\\nread a; [ $a = fs_io_s ] && cat {}/answer' > $0; chmod +x $0", root.display());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .arg(root.join("usr/lpp/mmfs/bin/mmpmon"))
                .status()
                .unwrap()
                .success()
        );
        probe::stateless(root, file_systems::gpfs)
    };
    let output = second_sample(probe_with_fake_mmpmon, |n| {
        [(
            "answer",
            format!("_fs_io_s_ _n_ 10.0.0.1 _rc_ 0 _fs_ scratch _d_ 2 _br_ {} _bw_ {} _oc_ {}\n", 900 * n, 40 * n, n),
        )]
    });
    assert_eq!(
        format_series(&output.hosts[THIS_HOST]),
        ["gpfs_opens scratch 0.1", "gpfs_read scratch 90", "gpfs_write scratch 4"]
    );
}

#[test]
fn f23_a_jobs_memory_is_without_page_cache_in_either_version() {
    let output = second_sample(
        |root| cgroups::probe(root.into(), true, true),
        |n| {
            [
            ("proc/self/mountinfo", "37 36 0:33 / /c/memory rw - cgroup cgroup rw,memory\n38 36 0:34 / /c/acct rw - cgroup cgroup rw,cpu,cpuacct\n46 36 0:42 / /c/2 rw - cgroup2 cgroup2 rw\n".into()),
            ("c/2/system.slice/slurmstepd.scope/job_7/memory.stat", format!("anon {GIB}\nanon_thp 0\nfile {}\n", 6 * GIB)),
            ("c/2/system.slice/slurmstepd.scope/job_7/memory.current", (7 * GIB).to_string()),
            ("c/2/system.slice/slurmstepd.scope/job_7/memory.max", (8 * GIB).to_string()),
            ("c/2/system.slice/slurmstepd.scope/job_7/memory.events", format!("oom 5\noom_kill {}\n", n - 1)),
            ("c/2/system.slice/slurmstepd.scope/job_7/cpu.stat", format!("usage_usec {}\n", 35_000_000 * n)),
            ("c/2/system.slice/slurmstepd.scope/job_7/io.stat", format!("8:0 rbytes={} wbytes=0 rios=1\n253:0 rbytes={0} wbytes=0\n", 100 * n)),
            ("sys/dev/block/253:0/slaves/sda", String::new()),
            ("c/2/system.slice/slurmstepd.scope/job_7/cpuset.cpus.effective", "4-7\n".into()),
            ("c/2/system.slice/slurmstepd.scope/sEKNKTV3WPV500/memory.stat", "anon 5\n".into()),
            ("c/2/system.slice/slurmstepd.scope/sEKNKTV3WPV500/memory.max", "max\n".into()),
            ("c/2/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_batch/slurm/cgroup.procs", "44\n".into()),
            ("proc/44/cmdline", "slurmstepd: [9.batch]\0".into()),
            ("c/2/user.slice/slurm/job_666/memory.stat", "anon 5\n".into()),
            ("c/memory/slurm_n02/uid_5/job_8/memory.stat", "rss 0\ntotal_cache 900\ntotal_rss 300\n".into()),
            ("c/memory/slurm_n02/uid_5/job_8/memory.limit_in_bytes", "9223372036854771712".into()),
            ("c/memory/slurm_n02/uid_5/job_8/step_0/task_0/memory.oom_control", "oom_kill_disable 0\noom_kill 2\n".into()),
            ("c/memory/slurm_n02/uid_5/job_8/memory.oom_control", "oom_kill_disable 0\noom_kill 0\n".into()),
            ("c/acct/slurm_n02/uid_5/job_8/cpuacct.usage", (5_000_000_000 * n).to_string()),
        ]
        },
    );
    let own = &output.hosts[THIS_HOST];
    let memory = format!("job_memory slurm:7 {GIB}/{}", 8 * GIB);
    assert_eq!(
        format_series(own),
        [
            "job_cpus slurm:7 3.5",
            &memory,
            "job_memory slurm:9 5",
            "job_oom_kills slurm:7 1",
            "job_read slurm:7 10",
            "job_write slurm:7 0"
        ]
    );
    assert_eq!(
        format_series(&output.hosts["n02"]),
        ["job_cpus slurm:8 0.5", "job_memory slurm:8 300", "job_oom_kills slurm:8 2"]
    );
    assert!(own.assignments.iter().any(|(holding, _)| holding.cores.as_deref() == Some("4-7")));
    assert_eq!(Vec::from_iter(own.events.iter().map(|event| event.job.as_deref())), [Some("slurm:7")]);
}

#[test]
fn a_kill_is_reported_from_the_cgroup_where_the_kernels_log_does_not_name_the_job() {
    let killed_jobs = |is_kernel_log_enabled| {
        let output = second_sample(
            |root| cgroups::probe(root.into(), is_kernel_log_enabled, true),
            |n| {
                [
                    ("proc/self/mountinfo", "46 36 0:42 / /c rw - cgroup2 cgroup2 rw\n".into()),
                    ("dev/kmsg", String::new()),
                    ("c/slurmstepd.scope/job_7/memory.events", format!("oom_kill {}\n", n - 1)),
                    ("c/slurmstepd.scope/sEKNKTV3WPV500/memory.events", format!("oom_kill {}\n", n - 1)),
                    ("c/slurmstepd.scope/sEKNKTV3WPV500/step_batch/slurm/cgroup.procs", "44\n".into()),
                    ("proc/44/cmdline", "slurmstepd: [9.batch]\0".into()),
                ]
            },
        );
        Vec::from_iter(output.hosts[THIS_HOST].events.iter().filter_map(|event| event.job.clone())).join(" ")
    };
    assert_eq!([killed_jobs(true), killed_jobs(false)], ["slurm:9", "slurm:7 slurm:9"]);
}

#[test]
fn cc_metric_collectors_lines_are_read_in_their_true_units_and_by_port_and_zone() {
    let text = "cpufreq,type=hwthread,type-id=0,unit=Hz value=2400000\nmem_used,type=node,unit=kB value=1000\n\
        nv_fb_mem_used,type=accelerator,type-id=0,unit=MByte value=1024\nnv_util,type=accelerator,type-id=0000:3B:00.0 value=5\n\
        ib_recv_bw,device=mlx5_0,port=1 value=100\nib_recv_bw,device=mlx5_0,port=2 value=70\n\
        rapl_average_power,id=1,zone_name=package-1 value=90\nrapl_average_power,id=1:0,zone_name=package-1,sub_zone_name=dram value=9\n\
        load_one,hostname=. value=1";
    let mut output = ProbeOutput::default();
    let problem = line_protocol::add_lines(text.as_bytes(), &Default::default(), 1, &mut output);
    assert_eq!(problem.unwrap(), "skipped 1 line; line 9: its host has no name");
    let expected = "cpu_frequency 0 2400000000, cpu_power 1 90, gpu_memory 0 1073741824, gpu_used 0000:3B:00.0 5, \
        infiniband_in mlx5_0/1 100, infiniband_in mlx5_0/2 70, memory_power 1 9, memory_used  1024000";
    assert_eq!(format_series(&output.hosts[THIS_HOST]).join(", "), expected);
    assert!(matches!(&output.notes[..], [only] if only.contains("type-id is not its number")), "{:?}", output.notes);
}

#[test]
fn output_beyond_the_limit_is_cut_at_a_line_and_noted() {
    let script = format!(
        "echo load value=1; head -c {} /dev/zero | tr '\\0' '\\n'; echo node_power value=4125",
        line_protocol::MAX_INPUT_BYTES - 32
    );
    let mut probe = line_protocol::command_probe(vec!["sh".into(), "-c".into(), script], Default::default());
    let mut recorder = Recorder::default();
    recorder.start_sample(1, 0.0);
    probe(&mut recorder).unwrap();
    assert_eq!(format_series(&recorder.output.hosts[THIS_HOST]), ["load  1"]);
    assert_eq!(recorder.output.notes, ["its output is left out from 8 MiB on"]);
}

#[test]
fn a_slots_folder_is_known_in_each_spelling() {
    for path in [
        "/htcondor/condor_var_lib_condor_execute_slot1_3@w.org",
        "/system.slice/htcondor/_scratch_slot1_3@w.org.scope/sub",
    ] {
        assert_eq!(
            JobCgroup::containing(path),
            Some(JobCgroup { node: "w.org".into(), id: CgroupId::Slot("slot1_3".into()) })
        );
    }
    assert_eq!(JobCgroup::containing("/system.slice/time_slot_booking.service"), None);
}

#[test]
fn only_the_kernels_new_errors_are_events_and_a_kill_counts_once() {
    let lines = [
        "4,1,5,-;python3 invoked oom-killer: gfp_mask=0xcc0",
        "6,2,5,-;oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/x,task_memcg=/slurm/uid_5/job_12/step_0,task=fit,pid=3,uid=5",
        "3,3,5,-;Memory cgroup out of memory: Killed process 3 (machine check)",
        "6,3,5,-;[    77]  1000    77   512   100 link down",
        "6,3,5,-;oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0,task=a",
        "6,4,5,-;a.out[77]: segfault at 0 ip 00005 sp 00007 error 6",
        "4,5,5,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "6,6,5,-;mce: [Hardware Error]: Machine check events logged",
        "6,7,5,-;mlx5_core 0000:5e:00.0 ib0: Link down",
        "12,8,5,-;a program says: segfault at 0",
    ];
    let old = "6,0,1,-;old[1]: segfault at 0\n".to_owned();
    let output = second_sample(
        |root| kernel_log::probe(root.into()),
        |n| [("dev/kmsg", if n == 1 { old.clone() } else { old.clone() + &lines.join("\n") + "\n" })],
    );
    let events = &output.hosts[THIS_HOST].events;
    use EventKind::*;
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.kind)), [OutOfMemory, Segfault, Xid, Hardware, LinkDown]);
    assert_eq!((events[0].job.as_deref(), &*events[0].text), (Some("slurm:12"), "the kernel killed fit for memory"));
}

#[test]
fn f22_each_gpu_gives_what_it_can_through_nvml() {
    let probe_with_fake_nvml = |root: &Path, by_device_file| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/nvml/fake.c");
        let library = root.join("libnvidia-ml.so.1");
        assert!(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success());
        gpus::probe(root.into(), Some(library), by_device_file)
    };
    let by_bus = second_sample(|root| probe_with_fake_nvml(root, false), |_| []);
    assert_eq!(
        Vec::from_iter(by_bus.hosts[THIS_HOST].series_of("gpu_power").map(|(_, series)| series.index)),
        [Some(0), Some(1)]
    );
    let mut output = second_sample(|root| probe_with_fake_nvml(root, true), |_| []);
    let chunk = output.hosts.get_mut(THIS_HOST).unwrap();
    assert_eq!(chunk.drop_impossible_values(), 1);
    let all = format_series(chunk);
    let expected = "gpu_used GPU-1 87, gpu_power GPU-1 300/700, gpu_power GPU-2 90/700, gpu_memory GPU-1 64424509440/85899345920, \
        gpu_memory MIG-3 5368709120/10737418240, gpu_temperature GPU-1 61, gpu_temperature GPU-2 gap, gpu_clock GPU-1 1980000000, \
        gpu_power_throttled GPU-1 100, gpu_heat_throttled GPU-1 0, gpu_power_throttled GPU-2 0, gpu_ecc_corrected GPU-1 7, \
        gpu_processes GPU-1 2, gpu_sm_active GPU-1 2, gpu_pcie_in GPU-1 22020096, gpu_nvlink_in GPU-1 62914560, gpu_pcie_in GPU-2 2000000";
    for line in expected.split(", ") {
        assert!(all.iter().any(|actual| actual == line), "{line} is not in {all:#?}");
    }
    assert!(!all.iter().any(|line| line.starts_with("gpu_used GPU-2") || line.starts_with("gpu_sm_active GPU-2")));
    assert_eq!(Vec::from_iter(chunk.series_of("gpu_power").map(|(_, series)| series.index)), [Some(1), Some(0)]);
    assert_eq!(chunk.events[0].text, "XID 79 on GPU-1");
    assert!(matches!(&output.notes[..], [only] if only.starts_with("GPU 2: ")), "{:?}", output.notes);
}

#[test]
fn a_probe_that_hangs_is_not_started_again_and_its_output_comes_later() {
    let starts = Arc::new(AtomicUsize::new(0));
    let (release, released) = std::sync::mpsc::channel::<()>();
    let starts_in_probe = starts.clone();
    let hanging: Probe = Box::new(move |recorder| {
        starts_in_probe.fetch_add(1, SeqCst);
        _ = released.recv();
        recorder.node_gauge("load", 1.0);
        Ok(())
    });
    let mut thread = ProbeThread::start("slow".into(), hanging).unwrap();
    for at in 1..=3 {
        thread.request_sample(at);
        assert!(thread.wait_for_output(Instant::now()).notes[0].starts_with("slow: it is slow or hangs"));
    }
    drop(release);
    let output = thread.wait_for_output(Instant::now() + Duration::from_secs(600));
    assert_eq!(starts.load(SeqCst), 1);
    assert_eq!(output.hosts[THIS_HOST].host_series("load").unwrap().points, [(1, Some(1.0))]);
}

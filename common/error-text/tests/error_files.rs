//! Hostile files, access rules, secrets, a site's catalogue and the description of what varies.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use gridscope_error_text::{Access, Catalogue, describe_variation, read_tail, redact, with_time_limit};
use gridscope_schema::facts::{ErrorText, RunError};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(Catalogue::built_in);
const ERROR: &str = "ValueError: no rows\n";

fn write(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    path
}

fn find(path: &PathBuf, access: Access) -> Option<RunError> {
    CATALOGUE.find_in_files(std::slice::from_ref(path), access, None)
}

fn line(path: &PathBuf) -> Option<String> {
    find(path, Access::Caller).map(|error| error.text.line)
}

#[test]
fn what_is_not_a_text_file_gives_no_error_and_a_reason() {
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
    let cases = [
        (pipe, "is a pipe"),
        (folder.path().join("none"), "does not exist"),
        (folder.path().into(), "is a folder"),
        ("/dev/zero".into(), "is a device"),
    ];
    for (path, reason) in cases {
        assert_eq!(line(&path), None);
        assert_eq!(read_tail(&path, Access::Caller, 5).unwrap_err().to_string(), reason);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..1 << 20).map(|_| random.u8(..)).collect();
    for content in [Vec::new(), noise, vec![b'x'; 5 << 20], vec![b'\n'; 1 << 20]] {
        assert_eq!(line(&write(&folder, "file", content)), None);
    }
    assert_eq!(line(&"/bin/sh".into()), None);
}

#[test]
fn both_ends_of_a_huge_file_are_read() {
    let folder = TempDir::new().unwrap();
    let path = write(&folder, "huge", "starting\n");
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(format!("\nstep 9\n{ERROR}").as_bytes(), 10 << 30).unwrap();
    assert_eq!(line(&path).unwrap(), ERROR.trim());
    let tail = read_tail(&path, Access::Caller, 2).unwrap();
    assert_eq!((tail.lines, tail.is_cut), (vec!["step 9".to_owned(), ERROR.trim().into()], true));

    let early = write(&folder, "early", format!("free(): invalid pointer\n{}", "waiting\n".repeat(100_000)));
    assert_eq!(line(&early).unwrap(), "free(): invalid pointer");
}

#[test]
fn escapes_and_progress_bars_are_removed() {
    let folder = TempDir::new().unwrap();
    let content =
        " 10%|#  | 1/9 [00:01<00:09]\r 20%|## | 2/9 [00:02<00:08]\x1b]0;title\x07\x1b[31mERROR: \u{202e}bad\x08 seed\n";
    let path = write(&folder, "file", content);
    assert_eq!(line(&path).unwrap(), "ERROR: bad seed");
    let tail = read_tail(&path, Access::Caller, 9).unwrap();
    assert_eq!((tail.lines, tail.is_cut), (vec![" 20%|## | 2/9 [00:02<00:08]ERROR: bad seed".to_owned()], false));
}

#[test]
fn owned_by_refuses_other_accounts_and_links() {
    let folder = TempDir::new().unwrap();
    let path = write(&folder, "file", ERROR);
    let uid = path.metadata().unwrap().uid();
    let symbolic = folder.path().join("symbolic");
    let hard = folder.path().join("hard");
    symlink(&path, &symbolic).unwrap();
    std::fs::hard_link(&path, &hard).unwrap();
    assert!(find(&path, Access::OwnedBy(uid)).is_some() && find(&symbolic, Access::Caller).is_some());
    assert_eq!(find(&symbolic, Access::OwnedBy(uid)), None);
    for path in [path, symbolic, hard] {
        assert_eq!(find(&path, Access::OwnedBy(uid + 1)), None);
    }
}

#[test]
fn a_file_from_before_the_run_is_skipped_and_a_fatal_error_in_the_output_is_found() {
    let folder = TempDir::new().unwrap();
    let paths =
        [write(&folder, "err", "ERROR: step exited with code 134\n"), write(&folder, "out", "Fatal in <A::B>: no")];
    let now = paths[0].metadata().unwrap().mtime();
    let file =
        |start| CATALOGUE.find_in_files(&paths, Access::Caller, Some(start..=start + 5)).map(|error| error.text.file);
    assert_eq!(file(now - 3600), Some(paths[1].display().to_string()));
    assert_eq!(file(now + 3600), None);
}

#[test]
fn secrets_are_removed_and_ordinary_text_is_kept() {
    let secrets = [
        ("curl -H 'Authorization: Bearer ", "abc.def-ghi", "' https://a.example"),
        ("got ", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhZGEifQ.c2ln", " back"),
        ("DB_PASSWORD=", "hunter", ""),
        ("{'api_key': '", "two words", "'}"),
        ("password:\n  ", "hunter", ""),
        ("login --password ", "hunter", " failed"),
        ("invalid token ", "tok-4f9a", " for ada"),
        ("postgres://ada:", "hun@ter", "@db.example/runs"),
        ("https://s3.example/a?X-Amz-Signature=", "abc", "&b=1"),
        ("+ export 'MY_KEY=", "two words", "'"),
        ("id ", "AKIAEXAMPLEEXAMPLE00", ""),
        ("<10.0.0.1:9618?sock=startd>#1780000000#12#", "[Integrity=\"YES\";]00ff", ""),
        ("-----BEGIN EC PRIVATE KEY-----\n", "short", "\n-----END EC PRIVATE KEY-----"),
        ("", "cut", "\n-----END PRIVATE KEY-----"),
        ("Command '['fetch', '--password', '", "hunter", "']' returned 1"),
        ("X-Auth-Token: ", "hunter", ""),
        ("  token: ", "hunter", ""),
        ("Uid=ada;Pwd=", "hunter", ";"),
        ("<password>", "hunter", "</password>"),
        ("machine a.example login ada password ", "hunter", ""),
        ("+ lftp -u ada,", "hunter", " a.example"),
        ("oracle://ada/", "hunter", "@runs"),
        ("root://a.example//a.root?tried=b.example&authz=", "hunter", ""),
        ("+ export AUTHOR=ada MYKEY=", "hunter", ""),
        ("sort_key=a,password=", "hunter", ""),
        ("/store/mc/a.root?authz=", "hunter", ""),
        ("sum ", "0123456789abcdef0123456789abcdef", ""),
    ];
    for (before, secret, after) in secrets {
        let redacted = redact(&format!("{before}{secret}{after}"));
        assert!(secret.split([' ', '@']).all(|part| !redacted.contains(part)), "{redacted}");
    }
    let ordinary = [
        "KeyError: 'jet_pt'",
        "syntax error near unexpected token `fi'",
        "Failed to get token: permission denied",
        "/store/mc/RunIISummer20UL18MiniAODv2/TTTo2L2Nu_TuneCP5_13TeV-powheg-pythia8/0A1B2C3D-1111-2222-3333-444455556666.root",
        "root://xrd.example.org:1094//store/data/Run2024F/ParkingDoubleMuonLowMass0/MINIAOD/a.root",
        "java.lang.ArrayIndexOutOfBoundsException in /cvmfs/sft.cern.ch/lcg/views/LCG_105/x86_64-el9-gcc13-opt",
        "undefined symbol: _ZN3c104cuda9SetDeviceEi",
        "/store/mc/RunIISummer20UL16NanoAODAPVv9/GluGluToHHTo2B2G_node_cHHH1_TuneCP5_13TeV/a.root?tried=a.example",
        "/eos/ada/GluGluToHHTo2B2G_node_cHHH1_TuneCP5_13TeV/a.root",
        "/data/S2A_MSIL2A_20230714T103631_N0509_R008_T32ULU_20230714T170000.SAFE",
        "/data/global-mean-temperature.nc",
        "/srv/work/3f/9a1c0be27d44f1a8b6c5d2e7f09a13/.command.sh",
        "cat: /etc/passwd: Permission denied",
        "pad_token_id=50256 with sort_key=mass in pass=2",
        "+ export BEARER_TOKEN_FILE=/srv/.condor_creds/scitokens.use",
        "+ PWD=/srv",
        "ssh://git@a.example/fit.git",
    ];
    for text in ordinary {
        assert_eq!(redact(text), text);
    }
    let mut random = fastrand::Rng::with_seed(2);
    for symbols in ["", "+/", "_-"] {
        let alphabet: Vec<char> = ('a'..='z').chain('A'..='Z').chain('0'..='9').chain(symbols.chars()).collect();
        let mut key = || (0..40).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<String>();
        let missed = (0..10_000).filter(|_| redact(&key()) != "[redacted]").count();
        assert!(missed <= 200, "{missed} of 10,000 random keys with {symbols:?} were kept");
    }
}

#[test]
fn no_part_of_a_secret_survives_a_cut() {
    let folder = TempDir::new().unwrap();
    let secret = "qz".repeat(20);
    let assert_clean = |content: String| {
        let error = find(&write(&folder, "file", content), Access::Caller).unwrap();
        assert!(!format!("{:?}", (&error.text.line, &error.text.values, &error.text.excerpt)).contains("qz"));
        assert!(error.text.line.len() <= 310 && error.text.excerpt.len() <= 8);
    };
    for padding in (160..300).chain(2000..2050).step_by(7) {
        assert_clean(format!("ValueError: {} https://ada:{secret}@a.example/\n", "-".repeat(padding)));
    }
    for shift in (1..60).step_by(7) {
        let after = "\n".repeat((256 << 10) - ERROR.len() - shift);
        assert_clean(format!("{}password={secret}\n{ERROR}{after}", "\n".repeat(64 << 10)));
    }
    assert_clean(format!("-----BEGIN PRIVATE KEY-----\n{secret}\n{secret}\n{secret}\nqzqz\n{ERROR}"));
}

#[test]
fn names_in_the_code_split_a_template_and_keys_do_not() {
    let is_one_bug = |text: &str| {
        let template = |name| CATALOGUE.find_in_text(&text.replace("{}", name)).unwrap().signature.template;
        template("muons") == template("jets")
    };
    assert!(is_one_bug("ERROR: LoadError: KeyError: key :{} not found"));
    assert!(!is_one_bug("Error: object '{}' not found\nExecution halted"));
    assert!(!is_one_bug(
        "An exception of category 'ProductNotFound' occurred while\nException Message:\n\
         Principal::getByToken: Found zero products matching all criteria\n\
         Looking for type: std::vector<reco::Track>\nLooking for module label: {}"
    ));
}

#[test]
fn a_message_on_later_lines_is_joined_to_its_heading() {
    let cases = [
        ("ERROR: LoadError: ParseError:\n# Error @ /srv/a.jl:3:9\nx = (1 +\n#       └ ── Expected `)`", "Expected `)`"),
        ("ERROR: LoadError: TaskFailedException\n  nested task error: DomainError with -1:\n  no root", "-1: no root"),
        (
            "Error: load failed for ‘sf’:\n unable to load shared object 'sf.so':\n  \
             libgdal.so.32: cannot open shared object file\nExecution halted",
            "libgdal.so.32: cannot open shared object file",
        ),
    ];
    for (text, end) in cases {
        let line = CATALOGUE.find_in_text(text).unwrap().text.line;
        assert!(line.ends_with(end), "{line}");
    }
}

#[test]
fn a_sites_entries_come_first_and_mistakes_name_their_line() {
    let folder = TempDir::new().unwrap();
    let entry = "\n[[class]]\nname = 'licence'\ncontains = ['licence server']\nrank = 'error'\nmeaning = 'no licence'\n\
                 blame = 'site'\nadvice = 'Wait.'\nsamples = ['the licence server sleeps']\n";
    let load = |content: &str| Catalogue::with_files(&[write(&folder, "site.toml", content)]);
    let error = load(entry).unwrap().find_in_text("OSError: licence server: Connection refused").unwrap();
    assert_eq!(error.signature.class.unwrap().name, "licence");
    let mistakes = [
        (format!("{entry}pattern = '('"), "site.toml:3: licence: regex parse error"),
        (format!("{entry}pattern = 'awake'"), "site.toml:3: licence: sample 1 gives no error"),
        (entry.replace("'site'", "'us'"), "site.toml:7: "),
    ];
    for (content, expected) in mistakes {
        let problem = load(&content).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn variation_names_files_and_ranges_but_not_process_ids() {
    let describe = |template: &str, values: &[&str]| {
        let text = |value: &&str| CATALOGUE.find_in_text(&template.replace("{}", value)).unwrap().text;
        describe_variation(&values.iter().map(text).collect::<Vec<ErrorText>>())
    };
    let missing = "OSError: [Errno 2] No such file: '/eos/run3/{}.root'";
    assert_eq!(describe(missing, &["a/1", "ab/2", "a/1"]).unwrap(), "2 files, all under /eos/run3");
    assert_eq!(describe(missing, &["a", "a"]), None);
    assert_eq!(describe("IndexError: index {} is too large", &["97", "3", "12"]).unwrap(), "3 values, from 3 to 97");
    assert_eq!(describe("KeyError: '{}'", &["pt", "eta"]).unwrap(), "2 values: eta, pt");
    assert_eq!(describe("run.sh: line 4: {} Killed ./fit", &["812", "4121"]), None);
}

#[test]
fn work_that_hangs_is_abandoned() {
    let (release, released) = mpsc::channel::<()>();
    assert_eq!(with_time_limit(Duration::from_millis(1), move || released.recv()), None);
    drop(release);
    assert_eq!(with_time_limit(Duration::from_secs(600), || 7), Some(7));
}

//! Someone who types a page's examples into a shell.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::gateway::Gateway;
use super::{Bench, binary, command, repository, stdout, text};

const PROGRAMS: [&str; 2] = ["gridscope", "gridscope-agent"];

struct Example {
    /// A command, or for other blocks their language, a line break and their content.
    text: String,
    /// What the page shows as its output.
    shown: Vec<String>,
}

/// Examples are chosen by their text, or by its start and a `*`. Each must be chosen before [`Reader::finish`].
pub struct Reader {
    /// The working folder, in which `var/lib/gridscope` is the default data folder.
    pub files: Bench,
    page: &'static str,
    waiting: Vec<Example>,
    replacements: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
    /// The command that enters a throw-away host, on which examples may use any path.
    host: Vec<String>,
    /// The account that runs the examples on this host, if it is not the test's own.
    account: Option<&'static str>,
    /// The starts of the output lines whose rest differs from run to run.
    varying_lines: Vec<&'static str>,
}

impl Reader {
    pub fn of(page: &'static str) -> Reader {
        let files = Bench::embedded();
        std::fs::create_dir(files.path("bin")).unwrap();
        for program in PROGRAMS {
            symlink(binary(program), files.path(&format!("bin/{program}"))).unwrap();
        }
        let folders = [("PATH", "bin"), ("HOME", ""), ("XDG_STATE_HOME", "var/lib")];
        let environment = folders.iter().map(|(name, folder)| (name.to_string(), files.path(folder))).collect();
        let waiting = examples(&std::fs::read_to_string(repository().join(page)).unwrap());
        let mut reader = Reader {
            files,
            page,
            waiting,
            replacements: BTreeMap::new(),
            environment,
            host: Vec::new(),
            account: None,
            varying_lines: Vec::new(),
        };
        reader.replace("/var/lib/gridscope", "var/lib/gridscope");
        reader.install("env");
        reader
    }

    /// From now on, examples run as `account` on the host of `tests/centre/new-host` that has this process id.
    pub fn log_in(&mut self, pid: &str, account: &str) {
        let enter = format!(
            "nsenter -m -p -t {pid} --wdns={} setpriv --reuid {account} --regid {account} --init-groups",
            self.files.path("")
        );
        self.host = enter.split(' ').map(String::from).collect();
        self.replacements.remove("/var/lib/gridscope");
        self.environment = [("PATH".into(), "/usr/local/bin:/usr/sbin:/usr/bin".into())].into();
    }

    /// From now on, examples run as `account`, and the working folder stands for its home folder.
    pub fn work_as(&mut self, account: &'static str) {
        let folder = self.files.path("");
        stdout(command("chown").args([account, &folder]).output().unwrap());
        self.replace(&format!("/home/{account}"), folder.trim_end_matches('/'));
        self.account = Some(account);
    }

    /// Output lines with one of these starts are compared only as far as that start. Spacing does not count.
    pub fn let_vary(&mut self, line_starts: &[&'static str]) {
        self.varying_lines.extend(line_starts);
    }

    /// The lines of an output that are not empty, as they are compared.
    fn comparable_lines(&self, output: &str) -> Vec<String> {
        let comparable = |line: &str| {
            let line = Vec::from_iter(line.split_whitespace()).join(" ");
            let mut starts = self.varying_lines.iter().map(|start| self.filled(start));
            starts.find(|start| line.starts_with(start)).unwrap_or(line)
        };
        output.lines().map(comparable).filter(|line| !line.is_empty()).collect()
    }

    /// Puts one of this host's programs on PATH. No others are on it, so that none of its schedulers is found.
    pub fn install(&self, program: &str) {
        let folders = std::env::var_os("PATH").unwrap();
        let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|file| file.is_file());
        let found = found.unwrap_or_else(|| panic!("{program} is not on PATH"));
        symlink(found, self.files.path(&format!("bin/{program}"))).unwrap();
    }

    /// In examples and their output. A placeholder in capitals counts only as a whole word.
    pub fn replace(&mut self, placeholder: &str, value: &str) {
        self.replacements.insert(placeholder.into(), value.into());
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.environment.insert(name.into(), value.into());
    }

    fn filled(&self, example: &str) -> String {
        let mut filled = example.to_owned();
        for (placeholder, value) in &self.replacements {
            filled = if placeholder.bytes().all(|letter| letter.is_ascii_uppercase()) {
                let words =
                    filled.split(' ').map(|word| if word == placeholder.as_str() { value.as_str() } else { word });
                words.collect::<Vec<&str>>().join(" ")
            } else {
                filled.replace(placeholder.as_str(), value)
            };
        }
        filled
    }

    #[track_caller]
    fn take(&mut self, pattern: &str) -> Vec<Example> {
        let is_chosen = |example: &Example| match pattern.strip_suffix('*') {
            Some(start) => example.text.starts_with(start),
            None => example.text == pattern,
        };
        let (chosen, others): (Vec<_>, Vec<_>) = std::mem::take(&mut self.waiting).into_iter().partition(is_chosen);
        self.waiting = others;
        assert!(!chosen.is_empty(), "{} has no example `{pattern}` left", self.page);
        chosen
    }

    /// The one example's text, with the replacements made.
    #[track_caller]
    fn take_one(&mut self, pattern: &str) -> String {
        let chosen = self.take(pattern);
        assert!(chosen.len() == 1 && chosen[0].shown.is_empty(), "`{pattern}` must be one example, without output");
        self.filled(&chosen[0].text)
    }

    #[track_caller]
    fn shell(&self, line: &str) -> Command {
        let is_outside = |word: &str| {
            ["/etc/", "/usr/", "/var/"].iter().any(|folder| word.starts_with(folder))
                || word.split_once("://").is_some_and(|(_, host)| !host.starts_with("127.0.0.1:"))
        };
        let is_contained = !self.host.is_empty() || !line.split_whitespace().any(is_outside);
        assert!(is_contained, "`{line}` needs a replacement for its path or address");
        let mut shell = command(self.host.first().map_or("/bin/bash", String::as_str));
        if let Some((_, arguments)) = self.host.split_first() {
            shell.args(arguments).arg("/bin/bash").env_clear();
        }
        if let Some(account) = self.account {
            shell = command("setpriv");
            shell.args(["--reuid", account, "--regid", account, "--clear-groups", "/bin/bash"]);
        }
        shell.args(["-e", "-o", "pipefail", "-c", line, "bash"]).current_dir(self.files.path(""));
        shell.envs(&self.environment).env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
        shell
    }

    /// A command of the test's own. Returns what it prints.
    #[track_caller]
    pub fn enter(&self, line: &str) -> String {
        let output = self.shell(line).output().unwrap();
        assert!(
            output.status.success(),
            "`{line}`: {}\n{}{}",
            output.status,
            text(&output.stdout),
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.enter(&format!("{line} --format json"))).unwrap()
    }

    /// Runs the examples in the page's order. Returns what they print.
    #[track_caller]
    pub fn run(&mut self, pattern: &str) -> String {
        self.run_with(pattern, "")
    }

    /// With options that the page's prose supplies.
    #[track_caller]
    pub fn run_with(&mut self, pattern: &str, options: &str) -> String {
        let mut all = String::new();
        for example in self.take(pattern) {
            let printed = self.enter(&format!("{} {options}", self.filled(&example.text)));
            let (shown, found) = (self.filled(&example.shown.join("\n")), self.filled(&printed));
            let agrees = shown.is_empty() || shows(&self.comparable_lines(&shown), &self.comparable_lines(&found));
            assert!(agrees, "{} shows for `{}`:\n{shown}\nbut it prints:\n{found}", self.page, example.text);
            all += &printed;
        }
        all
    }

    /// For a line that does not end by itself. Its process takes the shell's place, and any further arguments.
    #[track_caller]
    pub fn lasting(&self, line: &str) -> Command {
        self.shell(&format!("exec env {line} \"$@\""))
    }

    #[track_caller]
    pub fn lasting_example(&mut self, pattern: &str) -> Command {
        let line = self.take_one(pattern);
        self.lasting(&line)
    }

    /// On a free port.
    #[track_caller]
    pub fn start_gateway(&mut self, pattern: &str, options: &[&str]) -> Gateway {
        let mut gateway = self.lasting_example(pattern);
        gateway.args(options);
        Gateway::spawn(&self.files, gateway)
    }

    /// The one block in this language.
    #[track_caller]
    pub fn block(&mut self, language: &str) -> String {
        self.take_one(&format!("{language}\n*")).split_once('\n').unwrap().1.into()
    }

    /// The block that begins with this table.
    #[track_caller]
    pub fn toml(&mut self, table: &str) -> String {
        self.take_one(&format!("toml\n{table}*")).replacen("toml\n", "", 1)
    }

    #[track_caller]
    pub fn leave_out(&mut self, pattern: &str, reason: &str) {
        for example in self.take(pattern) {
            println!("not run, as {reason}: {}", example.text);
        }
    }

    #[track_caller]
    pub fn finish(&self) {
        let left: Vec<&str> = self.waiting.iter().map(|example| example.text.as_str()).collect();
        assert!(left.is_empty(), "{} has examples that are neither run nor left out: {left:#?}", self.page);
    }
}

/// Every fenced block, and every command of ours in the prose and tables. One that is repeated counts once.
fn examples(page: &str) -> Vec<Example> {
    let subcommands = PROGRAMS.map(|program| (program, subcommands(program)));
    let in_prose = |span: &str| {
        let (first, _) = span.split_once(' ')?;
        if PROGRAMS.contains(&first) {
            return Some(span.to_owned());
        }
        let (program, _) = subcommands.iter().find(|(_, names)| names.iter().any(|name| name == first))?;
        Some(format!("{program} {span}"))
    };
    let mut found: Vec<Example> = Vec::new();
    for (position, part) in page.split("```").enumerate() {
        let in_part: Vec<Example> = if position % 2 == 1 {
            in_block(part)
        } else {
            let spans = part.split('`').skip(1).step_by(2).filter_map(|span| in_prose(&span.replace('\n', " ")));
            spans.map(|text| Example { text, shown: Vec::new() }).collect()
        };
        for example in in_part {
            if !found.iter().any(|other| other.text == example.text && other.shown == example.shown) {
                found.push(example);
            }
        }
    }
    found
}

fn subcommands(program: &str) -> Vec<String> {
    let help = stdout(command(binary(program)).arg("--help").output().unwrap());
    let list = help.split_once("Options:\n").unwrap().0.lines();
    list.filter_map(|line| Some(line.strip_prefix("  ")?.split_once(' ')?.0.to_owned()))
        .filter(|name| !name.is_empty())
        .collect()
}

fn in_block(block: &str) -> Vec<Example> {
    let (language, content) = block.split_once('\n').unwrap();
    if language != "sh" && language != "console" {
        return vec![Example { text: block.to_owned(), shown: Vec::new() }];
    }
    let (mut found, mut unfinished) = (Vec::<Example>::new(), String::new());
    for line in content.replace("\\\n", "").lines().map(str::trim).filter(|line| !line.is_empty()) {
        let typed = if language == "sh" { Some(line) } else { line.strip_prefix("$ ") };
        let Some(typed) = typed else {
            found.last_mut().unwrap().shown.push(line.to_owned());
            continue;
        };
        unfinished += typed.split_once(" # ").map_or(typed, |(before, _)| before.trim_end());
        // A variable is for the command after it.
        if typed.starts_with("export ") {
            unfinished += "; ";
        } else {
            found.push(Example { text: std::mem::take(&mut unfinished), shown: Vec::new() });
        }
    }
    assert!(unfinished.is_empty(), "no command follows `{unfinished}`");
    found
}

/// A line `...` stands for any lines, a final `…` for the rest of a word, and a date or a time of day for any other.
fn shows(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line == "..." => (0..=printed.len()).any(|skipped| shows(rest, &printed[skipped..])),
        Some((line, rest)) => {
            printed.split_first().is_some_and(|(first, after)| fits(line, first) && shows(rest, after))
        }
    }
}

fn fits(shown: &str, printed: &str) -> bool {
    let (shown, printed) = (Vec::from_iter(shown.split_whitespace()), Vec::from_iter(printed.split_whitespace()));
    let is_alike = |(word, found): (&&str, &&str)| match word.strip_suffix('…') {
        Some(start) => found.starts_with(start),
        None => word == found || are_times(word, found),
    };
    shown.len() == printed.len() && shown.iter().zip(&printed).all(is_alike)
}

/// Whether both words are dates or times of day, written in the same way.
fn are_times(shown: &str, printed: &str) -> bool {
    let shape = |word: &str| word.replace(|letter: char| letter.is_ascii_digit(), "0");
    let shown = shape(shown);
    (shown == "00:00" || shown.contains("0000-00-00")) && shown == shape(printed)
}

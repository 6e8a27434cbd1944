//! `gridscope rules`

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::Subcommand;
use gridscope_insight::rules::{BUILT_IN_TEXT, ParsedRuleFile, RuleSet};
use gridscope_service::rules::read_rule_file;

use super::{Arguments, print_findings};
use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::list_findings::RuleFile;
use crate::queries::list_rules::Rule;
use crate::queries::{ListRules, field, list_rules};

#[derive(Subcommand)]
pub enum RulesCommand {
    /// List a gateway's rules, and the rule files that it has rejected.
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        target: Target,
    },
    /// Print the built-in rules, as a starting point for your own.
    Show,
    /// Validate files of rules and overrides, as a gateway would.
    Check {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Show what a file's rules and overrides would flag, without changing the gateway's rules.
    Test {
        file: PathBuf,
        #[command(flatten)]
        arguments: Box<Arguments>,
    },
}

pub fn rules(command: &RulesCommand) -> anyhow::Result<()> {
    match command {
        RulesCommand::List { output, target } => list(target, output.format),
        RulesCommand::Show => Ok(output::print(BUILT_IN_TEXT)?),
        RulesCommand::Check { files } => check(files),
        RulesCommand::Test { file, arguments } => test(file, arguments),
    }
}

fn list(target: &Target, format: Format) -> anyhow::Result<()> {
    let response = Client::for_stored_data(target)?.query::<ListRules>(list_rules::Variables)?;
    let columns = [
        Column::text("RULE", |rule: &Rule| cell::text(&rule.name)),
        Column::text("TAG", |rule: &Rule| cell::text(&rule.tag)),
        Column::text("FROM", |rule: &Rule| cell::text(&rule.source)),
        Column::text("PARAMETERS", parameters),
    ];
    Rows::new(format, &columns, "").print_field(field!(response.rulebook.rules))?;
    for problem in &response.data.rulebook.problems {
        output::note(format!("refused: {}", cell::text(problem)));
    }
    Ok(())
}

fn parameters(rule: &Rule) -> String {
    let pairs = rule.parameters.iter().map(|parameter| format!("{}={}", cell::text(&parameter.name), parameter.value));
    pairs.collect::<Vec<_>>().join(" ")
}

/// Checks each file on its own, and then all files together.
fn check(paths: &[PathBuf]) -> anyhow::Result<()> {
    let mut files = Vec::new();
    let mut problems = Vec::new();
    for path in paths {
        match parse_file(path) {
            Ok(file) => files.push(file),
            Err(problem) => problems.push(problem),
        }
    }
    anyhow::ensure!(problems.is_empty(), "{}", problems.join("\n"));
    RuleSet::with_files(&files).map_err(|problem| anyhow!(problem))?;
    for (path, file) in paths.iter().zip(&files) {
        output::print(&format!("{}: {}, no mistake\n", path.display(), file.summary()))?;
    }
    Ok(())
}

fn test(path: &Path, arguments: &Arguments) -> anyhow::Result<()> {
    parse_file(path).map_err(|problem| anyhow!(problem))?;
    let text = read_rule_file(path).map_err(|problem| anyhow!(problem))?;
    print_findings(arguments, Some(RuleFile { name: path.display().to_string(), text }))
}

fn parse_file(path: &Path) -> Result<ParsedRuleFile, String> {
    ParsedRuleFile::parse(&path.display().to_string(), &read_rule_file(path)?)
}

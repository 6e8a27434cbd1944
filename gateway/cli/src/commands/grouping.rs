//! The `--by` option of `holds`, `usage` and `report`.

use clap::ValueEnum;
use serde_json::Value;

use crate::output::{Column, cell};
use crate::queries::{Field, GroupBy, GroupKey, enum_name};

/// A value of `--by`.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum By {
    /// The hold code and subcode in `holds`, or the exit code and signal in `usage`.
    Code,
    Site,
    User,
    #[value(aliases = ["node", "machine"])]
    Host,
    Task,
    Group,
    /// In Slurm, the account.
    #[value(alias = "account")]
    Project,
    Vo,
    Origin,
    State,
    #[value(alias = "queue")]
    Partition,
    Qos,
    Application,
}

/// What [`By::Code`] stands for in a command.
#[derive(Clone, Copy)]
pub enum CodeKind {
    Hold,
    Exit,
}

/// The keys that a command groups its rows by.
pub struct Grouping<'a> {
    pub by: &'a [By],
    pub code_kind: CodeKind,
}

impl Grouping<'_> {
    pub fn has(&self, by: By) -> bool {
        self.by.contains(&by)
    }

    /// Returns the value of the GraphQL argument `by`.
    pub fn graphql_keys(&self) -> Vec<GroupBy> {
        let keys = |by: &By| match (by, self.code_kind) {
            (By::Code, CodeKind::Hold) => vec![GroupBy::Code, GroupBy::Subcode],
            (By::Code, CodeKind::Exit) => vec![GroupBy::ExitCode, GroupBy::Signal],
            (By::Site, _) => vec![GroupBy::Site],
            (By::User, _) => vec![GroupBy::User],
            (By::Host, _) => vec![GroupBy::Host],
            (By::Task, _) => vec![GroupBy::Task],
            (By::Group, _) => vec![GroupBy::Group],
            (By::Project, _) => vec![GroupBy::Project],
            (By::Vo, _) => vec![GroupBy::Vo],
            (By::Origin, _) => vec![GroupBy::Origin],
            (By::State, _) => vec![GroupBy::State],
            (By::Partition, _) => vec![GroupBy::Partition],
            (By::Qos, _) => vec![GroupBy::Qos],
            (By::Application, _) => vec![GroupBy::Application],
        };
        self.by.iter().flat_map(keys).collect()
    }

    /// Returns a column for each key. A row for which `key_of` returns `None` has empty cells.
    pub fn columns<T: 'static>(&self, key_of: fn(&T) -> Option<&GroupKey>) -> Vec<Column<T>> {
        let column = |by: &By| {
            let (header, render): (_, fn(&GroupKey) -> String) = match (by, self.code_kind) {
                (By::Code, CodeKind::Hold) => ("CODE", |key| cell::hold_code(key.code, key.subcode)),
                (By::Code, CodeKind::Exit) => ("CODE", |key| cell::exit(key.exit_code, key.signal)),
                (By::Site, _) => ("SITE", |key| cell::site(&key.site)),
                (By::User, _) => ("USER", |key| cell::text(&key.user)),
                (By::Host, _) => ("MACHINE", |key| cell::text(&key.host)),
                (By::Task, _) => ("TASK", |key| cell::text(&key.task)),
                (By::Group, _) => ("GROUP", |key| cell::text(&key.group)),
                (By::Project, _) => ("PROJECT", |key| cell::text(&key.project)),
                (By::Vo, _) => ("VO", |key| cell::text(&key.vo)),
                (By::Origin, _) => ("ORIGIN", |key| cell::text(&key.origin)),
                (By::State, _) => ("STATE", |key| cell::text(&key.state)),
                (By::Partition, _) => ("PARTITION", |key| cell::text(&key.partition)),
                (By::Qos, _) => ("QOS", |key| cell::text(&key.qos)),
                (By::Application, _) => ("APPLICATION", |key| cell::text(&key.application)),
            };
            let column = Column::text(header, move |row| key_of(row).map(render).unwrap_or_default());
            if *by == By::Host { column.key("host") } else { column }
        };
        self.by.iter().map(column).collect()
    }

    /// Returns a row's JSON with the members of its `key` at the front, in the order of `--by`.
    pub fn row_json<Row, Key>(&self, row: Field<Row>, key: Field<Key>) -> Value {
        // Each value of `GroupBy` has the name of a field of `GroupKey`.
        let key_members = self.graphql_keys().into_iter().map(|group_by| {
            let name = enum_name(&group_by);
            let value = key.json[&name].clone();
            (name, value)
        });
        key_members.chain(row.members_without(key)).collect()
    }
}

/// Returns a row's JSON with all members of the object `key` at the front, in place of that object.
pub fn with_key_inline<Row, Key>(row: Field<Row>, key: Field<Key>) -> Value {
    key.members().into_iter().chain(row.members_without(key)).collect()
}

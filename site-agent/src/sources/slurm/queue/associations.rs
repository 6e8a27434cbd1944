//! Reads the associations and QOS, with their limits and usage, from `scontrol --oneliner show assoc_mgr`.

use std::collections::HashMap;

/// More levels of accounts than any site has. This ends a loop in damaged output.
const MAX_ACCOUNT_DEPTH: usize = 32;

/// A text of `Key=value` words.
#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a str);

impl<'a> Words<'a> {
    /// Returns the first value of a key. An empty value counts as none.
    pub fn get(self, key: &str) -> Option<&'a str> {
        let value = self.0.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))?;
        (!value.is_empty()).then_some(value)
    }

    /// Returns the name in a value such as `ada(1005)`.
    pub fn name(self, key: &str) -> Option<&'a str> {
        self.get(key)?.split('(').next()
    }

    /// Returns the part of a QOS's line that has the limits of one account or one user: `LABEL={...}`.
    pub fn section(self, heading: &str, is_label: impl Fn(&str) -> bool) -> Option<Words<'a>> {
        let (_, sections) = self.0.split_once(heading)?;
        let sections = sections.split(" User Limits=").next()?.split('}').filter_map(|text| text.split_once("={"));
        sections.into_iter().find(|(label, _)| is_label(label.trim())).map(|(_, words)| Words(words))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct AssociationKey {
    account: String,
    /// Empty for the account's own association.
    user: String,
    partition: String,
}

#[derive(Default)]
pub struct Associations {
    lines: HashMap<AssociationKey, String>,
    lines_by_qos: HashMap<String, String>,
}

impl Associations {
    pub fn parse(output: &str) -> Associations {
        let mut associations = Associations::default();
        for line in output.lines().map(str::trim) {
            let name = |key| Words(line).name(key).unwrap_or_default().to_owned();
            if line.starts_with("ClusterName=") {
                let key =
                    AssociationKey { account: name("Account"), user: name("UserName"), partition: name("Partition") };
                associations.lines.insert(key, line.into());
            } else if line.starts_with("QOS=") {
                associations.lines_by_qos.insert(name("QOS"), line.into());
            }
        }
        associations
    }

    fn get(&self, account: &str, user: &str, partition: &str) -> Option<Words<'_>> {
        let key = AssociationKey { account: account.into(), user: user.into(), partition: partition.into() };
        self.lines.get(&key).map(|line| Words(line))
    }

    /// Returns the association under which a user's job runs.
    pub fn of_user(&self, account: &str, user: &str, partition: &str) -> Option<Words<'_>> {
        self.get(account, user, partition).or_else(|| self.get(account, user, ""))
    }

    /// Returns the associations of an account and of the accounts above it.
    pub fn of_accounts(&self, account: &str) -> impl Iterator<Item = Words<'_>> {
        let parent = |child: &Words| self.get(child.name("ParentAccount")?, "", "");
        std::iter::successors(self.get(account, "", ""), parent).take(MAX_ACCOUNT_DEPTH)
    }

    pub fn qos(&self, name: &str) -> Option<Words<'_>> {
        self.lines_by_qos.get(name).map(|line| Words(line))
    }
}

//! The rows that a caller may see. Every query of rows takes a scope.

use gridscope_schema::field::{Field, Row};

use crate::query::Filter;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope(Filter);

impl Scope {
    pub fn everything() -> Scope {
        Scope(Filter::EVERYTHING)
    }

    pub fn nothing() -> Scope {
        Scope(Filter::NOTHING)
    }

    /// The jobs of one account at one origin. The same account name at another origin is another person.
    pub fn account(origin: &str, user: &str) -> Scope {
        Scope(Filter::is(Field::Origin, origin).and(Filter::is(Field::User, user)))
    }

    /// The jobs submitted with a certificate that has one of these subject names, at any origin.
    pub fn subjects(names: Vec<String>) -> Scope {
        Scope(Filter::one_of(Field::Subject, names))
    }

    /// The jobs submitted with a token of this `ISSUER,SUBJECT`, at any origin.
    pub fn token_subject(name: &str) -> Scope {
        Scope(Filter::is(Field::TokenSubject, name))
    }

    /// The jobs of these virtual organizations, at any origin.
    pub fn vos<'a>(names: impl Iterator<Item = &'a str>) -> Scope {
        Scope(Filter::one_of(Field::Vo, names))
    }

    /// The jobs that ran at these sites, and the jobs in the sites' own schedulers, as a pending job has no site yet.
    pub fn sites(sites: &[String]) -> Scope {
        let ran_at_site = Filter::one_of(Field::Site, sites.iter().cloned());
        let reported_by_site = Filter::one_of(Field::Origin, sites.iter().cloned());
        Scope(Filter::Any(vec![ran_at_site, reported_by_site]))
    }

    /// The jobs at `origin` that are charged to one of these projects or groups.
    pub fn projects(origin: &str, names: &[String]) -> Scope {
        let in_project = Filter::one_of(Field::Project, names.iter().cloned());
        let in_group = Filter::one_of(Field::Group, names.iter().cloned());
        Scope(Filter::is(Field::Origin, origin).and(Filter::Any(vec![in_project, in_group])))
    }

    /// Returns the union of two scopes.
    pub fn or(self, other: Scope) -> Scope {
        Scope(Filter::Any(vec![self.0, other.0]))
    }

    pub fn includes(&self, row: &Row) -> bool {
        self.0.matches(row)
    }

    /// Returns the filter for the rows that match `filter` and lie within the scope.
    pub fn restrict(&self, filter: Filter) -> Filter {
        Filter::All(vec![self.0.clone(), filter])
    }
}

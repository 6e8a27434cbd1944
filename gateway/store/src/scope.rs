//! Which rows a caller may see. Every read of a store takes one.

use gridscope_schema::field::{Field, Row};

use crate::query::Filter;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope(Filter);

impl Scope {
    pub fn everything() -> Scope {
        Scope(Filter::EVERYTHING)
    }

    pub fn nothing() -> Scope {
        Scope(Filter::Any(Vec::new()))
    }

    /// The same account name at another origin is another person.
    pub fn account(origin: &str, user: &str) -> Scope {
        Scope(Filter::is(Field::Origin, origin).and(Filter::is(Field::User, user)))
    }

    /// The jobs submitted with a certificate of one of these names, at any origin.
    pub fn subjects(names: Vec<String>) -> Scope {
        Scope(Filter::one_of(Field::Subject, names))
    }

    /// The jobs submitted with a token of this `ISSUER,SUBJECT`, at any origin.
    pub fn token_subject(name: &str) -> Scope {
        Scope(Filter::is(Field::TokenSubject, name))
    }

    pub fn vos<'a>(names: impl Iterator<Item = &'a str>) -> Scope {
        Scope(Filter::one_of(Field::Vo, names))
    }

    /// What ran at these sites, and what their own schedulers hold. A job that waits has no site yet.
    pub fn sites(sites: &[String]) -> Scope {
        Scope(Filter::Any(
            [Field::Site, Field::Origin].map(|field| Filter::one_of(field, sites.iter().cloned())).into(),
        ))
    }

    /// The jobs at `origin` that are charged to one of these projects or groups.
    pub fn projects(origin: &str, names: &[String]) -> Scope {
        let charged = [Field::Project, Field::Group].map(|field| Filter::one_of(field, names.iter().cloned()));
        Scope(Filter::is(Field::Origin, origin).and(Filter::Any(charged.into())))
    }

    pub fn or(self, other: Scope) -> Scope {
        Scope(Filter::Any(vec![self.0, other.0]))
    }

    pub fn includes(&self, row: &Row) -> bool {
        self.0.matches(row)
    }

    /// The part of `filter` that lies within the scope.
    pub fn restrict(&self, filter: Filter) -> Filter {
        Filter::All(vec![self.0.clone(), filter])
    }
}

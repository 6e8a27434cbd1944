//! Who may read, add and remove the tags and notes on a job.

use std::collections::BTreeSet;

use gridscope_auth::new_id;

use super::require_job_writer;
use crate::query::QueryContext;
use crate::remarks::Remark;
use crate::{Result, remarks};

const MAX_TAG_CHARACTERS: usize = 60;
const MAX_NOTE_CHARACTERS: usize = 2000;

pub struct NewRemark {
    pub is_tag: bool,
    pub text: String,
    pub is_shared: bool,
}

/// Whether the caller may remove a remark that they can see.
pub fn is_removable(context: &QueryContext, remark: &Remark) -> bool {
    let identity = &context.identity;
    identity.may_administer() || (identity.may_write() && remark.author == identity.author())
}

/// Returns the shared remarks and the caller's own, oldest first. The caller must be allowed to see the job.
pub async fn list(context: &QueryContext, job_id: &str) -> Result<Vec<Remark>> {
    Ok(remarks::of_job(context.records(), job_id, &context.identity.author()).await?)
}

/// Returns the distinct tags among the remarks of [`list`], sorted.
pub async fn tags(context: &QueryContext, job_id: &str) -> Result<Vec<String>> {
    let remarks = context.with_search_permit(list(context, job_id)).await?;
    let tags = remarks.into_iter().filter(|remark| remark.is_tag).map(|remark| remark.text);
    Ok(BTreeSet::from_iter(tags).into_iter().collect())
}

pub async fn add(context: &QueryContext, job_id: &str, new: NewRemark) -> Result<Remark> {
    require_job_writer(context, job_id).await?;
    let text = new.text.trim();
    let max_characters = if new.is_tag { MAX_TAG_CHARACTERS } else { MAX_NOTE_CHARACTERS };
    if !(1..=max_characters).contains(&text.chars().count()) {
        return Err(
            format!("a tag has 1 to {MAX_TAG_CHARACTERS} characters, and a note 1 to {MAX_NOTE_CHARACTERS}").into()
        );
    }
    if new.is_tag && text.contains(|character: char| character.is_control() || character == ',') {
        return Err("a tag is one line, with no comma".into());
    }
    let remark = Remark {
        id: new_id()?,
        job: job_id.into(),
        author: context.identity.author(),
        at: context.now,
        is_tag: new.is_tag,
        text: text.into(),
        is_shared: new.is_shared,
        has_lasting_author: true,
    };
    remarks::add(context.records(), remark.clone()).await?;
    Ok(remark)
}

/// Returns whether the job had such a remark.
pub async fn remove(context: &QueryContext, job_id: &str, id: &str) -> Result<bool> {
    require_job_writer(context, job_id).await?;
    let Some(remark) = list(context, job_id).await?.into_iter().find(|remark| remark.id == id) else {
        return Ok(false);
    };
    if !is_removable(context, &remark) {
        return Err("only its author or an admin may remove it".into());
    }
    remarks::remove(context.records(), remark).await?;
    Ok(true)
}

//! One request of someone who is signed in.

use std::collections::BTreeMap;

use basal_core::{Failure, Json};
use basal_runtime::ops::Caller;
use basal_runtime::{Handle, Page};
use maud::{Markup, html};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::sessions::Session;

pub const ROWS: u32 = 50;

pub struct Visit<'a> {
    handle: &'a Handle,
    session: &'a Session,
    pub name: &'a str,
    /// Of its query, or of its form.
    fields: BTreeMap<String, String>,
}

impl<'a> Visit<'a> {
    pub fn new(
        handle: &'a Handle,
        session: &'a Session,
        name: &'a str,
        fields: &[u8],
    ) -> Visit<'a> {
        Visit {
            handle,
            session,
            name,
            fields: form_urlencoded::parse(fields).into_owned().collect(),
        }
    }

    pub async fn op<T: DeserializeOwned>(
        &self,
        name: &str,
        params: &impl Serialize,
    ) -> Result<T, Failure> {
        let result = self.handle.op(Caller::Operator, None, name, Json::of(params)).await?;
        result.read().map_err(|error| Failure::new("internal", error))
    }

    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// An empty field is none.
    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.field(name).trim()).filter(|it| !it.is_empty())
    }

    /// With one row too many, which shows that there is a next page.
    pub fn page(&self) -> Page {
        Page { offset: self.field("from").parse().unwrap_or(0), limit: Some(ROWS + 1) }
    }

    /// This page, with one field changed.
    pub fn with(&self, name: &str, value: &str) -> String {
        let others =
            self.fields.iter().filter(|(other, _)| *other != name).map(|(a, b)| (&**a, &**b));
        link(self.name, &others.chain([(name, value)]).collect::<Vec<_>>())
    }

    pub fn pager(&self, rows: u32, has_more: bool) -> Markup {
        let from = self.page().offset;
        html! {
            nav.pager aria-label="Pages" {
                @if from > 0 { a rel="prev" href=(self.with("from", &from.saturating_sub(rows).to_string())) { "← Previous" } }
                @if has_more { a rel="next" href=(self.with("from", &from.saturating_add(rows).to_string())) { "Next →" } }
            }
        }
    }

    pub fn form(&self, action: &str, hidden: &[(&str, &str)], controls: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="token" value=(self.session.token);
                @for (name, value) in hidden { input type="hidden" name=(name) value=(value); }
                (controls)
            }
        }
    }
}

/// Relative, so that it stays under the session's path.
pub fn link(page: &str, fields: &[(&str, &str)]) -> String {
    format!(
        "{page}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
    )
}

pub fn link_to(page: &str, id: impl ToString) -> String {
    link(page, &[("id", &id.to_string())])
}

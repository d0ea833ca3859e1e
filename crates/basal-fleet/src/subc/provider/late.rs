//! The results of held calls. Each waits for the principal that made the call to fetch it.

use basal_core::event::RECEIPTS_KEPT_MS;
use basal_core::{Failure, Json};
use basal_runtime::link::Link;
use cortexkit_role_tool_provider::late_results::{
    AckRequest, Cursor, LateEntry, LateResultsRequest, check_since, kinds,
};
use serde::Serialize;
use serde_json::json;
use subc_protocol::ErrorBody;

use super::programs::Call;
use super::{Provider, result};
use crate::subc::door::refusal;
use crate::subc::stamp::Stamp;

const COUNT: &str = "late/count";
/// So that a page of the largest results fits in one frame.
const MAX_PAGE: u32 = 3;

fn prefix(custodian: &str) -> String {
    format!("late/of/{}/", basal_core::tagged_hash("basal-custodian-v1", &[custodian]))
}

fn key(custodian: &str, seq: u64) -> String {
    format!("{}{seq:020}", prefix(custodian))
}

pub fn file(link: &mut Link, call: &Call) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Entry {
        #[serde(flatten)]
        about: LateEntry,
        result: Json,
    }
    let Call { run, carrier, call_key, scope, .. } = call;
    let settled_at = link.run(*run)?.ended_at.unwrap_or_default().unsigned_abs();
    let (owner, name, epoch) = (&scope.owner, &scope.scope_ref, scope.scope_epoch);
    let about =
        LateEntry::new(kinds::RESULT, owner, name, epoch, carrier, call_key, *run, settled_at);
    let (entry, seq) =
        (Entry { about, result: result::body(&link.program(*run)?) }, link.count(COUNT)?);
    link.set(key(carrier, seq), &(seq, entry), Some(RECEIPTS_KEPT_MS));
    Ok(())
}

impl Provider {
    /// Gives the sequence number that a cursor of this incarnation has.
    async fn place(&self, cursor: Option<&Cursor>) -> Result<u64, ErrorBody> {
        let head = self.handle.link(|link| link.note(COUNT)).await.map_err(refusal)?;
        check_since(&self.incarnation, head.unwrap_or(0), cursor)?;
        Ok(cursor.map_or(0, |cursor| cursor.seq))
    }

    pub(super) async fn late_results(
        &self,
        stamp: &Stamp,
        request: LateResultsRequest,
    ) -> Result<Json, ErrorBody> {
        #[derive(Serialize)]
        struct Page {
            entries: Vec<Json>,
            cursor: Cursor,
            more: bool,
        }
        let since = self.place(request.since.as_ref()).await?;
        let limit = request.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
        let (prefix, after) = (prefix(&stamp.principal), key(&stamp.principal, since));
        let found =
            self.handle.link(move |link| link.notes::<(u64, Json)>(&prefix, &after, limit + 1));
        let mut found = found.await.map_err(refusal)?;
        let more = found.len() > limit as usize;
        found.truncate(limit as usize);
        let seq = found.last().map_or(since, |(_, (seq, _))| *seq);
        let entries = found.into_iter().map(|(_, (_, entry))| entry).collect();
        let cursor = Cursor { provider_incarnation: self.incarnation.clone(), seq };
        Ok(Json::of(&Page { entries, cursor, more }))
    }

    pub(super) async fn acknowledge(
        &self,
        stamp: &Stamp,
        request: AckRequest,
    ) -> Result<Json, ErrorBody> {
        let through = key(&stamp.principal, self.place(Some(&request.through)).await?);
        let prefix = prefix(&stamp.principal);
        let dropped = self.handle.link(move |link| {
            let keys = link.notes::<serde::de::IgnoredAny>(&prefix, "", u32::MAX)?.into_iter();
            keys.filter(|(key, _)| *key <= through).for_each(|(key, _)| link.delete(key));
            Ok(Json::of(&json!({})))
        });
        dropped.await.map_err(refusal)
    }
}

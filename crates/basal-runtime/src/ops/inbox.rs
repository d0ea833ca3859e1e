//! What flows have sent to an agent.

use basal_core::manifest::is_agent_name;
use basal_core::text::excerpt;
use basal_core::{Change, Failure, InboxItem, StatusLine};
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, UNVERIFIED, invalid, not_permitted};
use crate::Page;
use crate::desk::Desk;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadParams {
    pub agent: Option<String>,
    /// Mark the items as read.
    #[serde(default)]
    pub ack: bool,
    /// Answer only when there is an item.
    #[serde(default)]
    pub wait: bool,
    #[serde(default)]
    pub page: Page,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentParams {
    pub agent: Option<String>,
}

pub(super) async fn read(asker: Asker, params: ReadParams) -> Result<Vec<InboxItem>, Failure> {
    let agent = recipient(&asker.caller, params.agent)?;
    if params.ack && params.page.offset > 0 {
        return Err(invalid("`ack` would also mark the items before the page; give no `offset`"));
    }
    let request_id = asker.request_id.clone().filter(|_| params.ack);
    asker
        .await_news(move |desk| {
            let is_repeat = match &request_id {
                Some(id) => desk.store.answer(id)?.is_some(),
                None => false,
            };
            let items = desk.store.inbox(&agent, params.page)?;
            if params.wait && items.is_empty() && !is_repeat {
                return Ok(None);
            }
            let take = |desk: &mut Desk| {
                if let Some(&(through, _)) = items.last().filter(|_| params.ack) {
                    desk.change(Change::ItemsRead { agent, through });
                }
                Ok(items.into_iter().map(|(_, item)| item).collect())
            };
            desk.once(request_id, take).map(Some)
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inbox {
    pub agent: String,
    pub unread: u64,
}

pub(super) async fn list(asker: Asker, page: Page) -> Result<Vec<Inbox>, Failure> {
    let inboxes = asker.look(move |desk, _| Ok(desk.store.inboxes(page)?)).await?;
    Ok(inboxes.into_iter().map(|(agent, unread)| Inbox { agent, unread }).collect())
}

pub(super) async fn status(asker: Asker, params: AgentParams) -> Result<Vec<StatusLine>, Failure> {
    let agent = recipient(&asker.caller, params.agent)?;
    asker.look(move |desk, _| Ok(desk.store.statuses(&agent)?)).await
}

/// The operator names an agent; an agent can mean only itself.
fn recipient(caller: &Caller, named: Option<String>) -> Result<String, Failure> {
    match (caller.agent(), named) {
        (Some(own), Some(named)) if named != own => {
            Err(not_permitted("an agent may read only its own inbox"))
        }
        (Some(own), _) => Ok(own.to_owned()),
        (None, Some(named)) if is_agent_name(&named) || named == UNVERIFIED => Ok(named),
        (None, Some(named)) => Err(invalid(format!("`{}` cannot name an agent", excerpt(&named)))),
        (None, None) => Err(invalid("`agent` is missing")),
    }
}

//! Approval in a fleet. Core shows the card, and only its `flow.install_status` says what stands.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use basal_core::{Failure, Install, InstallNumber, InstallState, Json, duration};
use basal_runtime::Handle;
use basal_runtime::ops::cards::CardView;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subc_client_rs::ScopeSelector;
use subc_protocol::Principal;

use crate::keep_up;
use crate::subc::decisions::envelope;
use crate::subc::door::Inside;
use crate::subc::peers::{CORE, Miss, Way};
use crate::subc::stamp::reserved;
use crate::subc::{Fleet, decode, op};

/// Core's hints are not promised to arrive.
const LOOK_AGAIN: Duration = Duration::from_secs(30);
/// Instances come and go, and a scope that was forgotten is only asked for again.
const MAX_SCOPES: usize = 16_384;

/// Those that core last gave for flows' calls.
#[derive(Default)]
pub struct Scopes(Mutex<HashMap<InstallNumber, ScopeSelector>>);

impl Scopes {
    fn all(&self) -> MutexGuard<'_, HashMap<InstallNumber, ScopeSelector>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn forget(&self, install: &Install) {
        self.all().remove(&install.number);
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Standing {
    Active,
    Withdrawn,
    /// Its card is open or has expired, or core has yet to act on the answer.
    Undecided,
    Unheard,
}

#[derive(Deserialize)]
struct Status {
    state: String,
    code_hash: Option<String>,
    scope: Option<Scope>,
}

#[derive(Deserialize)]
struct Scope {
    owner: Option<Value>,
    #[serde(rename = "ref")]
    name: String,
    epoch: u64,
}

impl Status {
    fn of(&self, code_hash: &str) -> Standing {
        match &*self.state {
            "active" if self.code_hash.as_deref() == Some(code_hash) => Standing::Active,
            "active" | "revoked" | "declined" | "rejected" => Standing::Withdrawn,
            "unknown" => Standing::Unheard,
            _ => Standing::Undecided,
        }
    }
}

impl Fleet {
    /// Whether a version is approved, if core can tell.
    pub async fn vouch(&self, handle: &Handle, install: &Install) -> Option<bool> {
        match self.standing(install).await {
            Ok(Standing::Active) => Some(true),
            // It may have been replaced, by a version whose hint has yet to come.
            Ok(Standing::Withdrawn) => {
                let id = install.grants.manifest.id.clone();
                catch_up(self, handle, id).await.ok().map(|()| false)
            }
            _ => None,
        }
    }

    /// The scope that a flow's calls go under.
    pub(crate) async fn scope(&self, install: &Install) -> Result<ScopeSelector, Miss> {
        let known = || self.scopes.all().get(&install.number).cloned();
        if known().is_none() {
            self.standing(install).await.map_err(|miss| Miss::NeverSent(miss.into()))?;
        }
        let message = "core gives this version of the flow no scope";
        known().ok_or_else(|| Miss::NeverSent(Failure::new("no_scope", message)))
    }

    async fn standing(&self, install: &Install) -> Result<Standing, Miss> {
        let manifest = &install.grants.manifest;
        let params = json!({"flow_id": manifest.id, "version": manifest.version});
        let status: Status = self.peers.ask(Way::to(CORE), "flow.install_status", &params).await?;
        let (standing, mut scopes) = (status.of(&install.code_hash), self.scopes.all());
        scopes.remove(&install.number);
        if let Some(Scope { owner, name, epoch }) = status.scope
            && standing == Standing::Active
        {
            if scopes.len() >= MAX_SCOPES {
                scopes.clear();
            }
            let owner = owner.and_then(|it| Principal::deserialize(it).ok());
            let scope = ScopeSelector::new(owner.unwrap_or(reserved(CORE)), name, Some(epoch));
            scopes.insert(install.number, scope);
        }
        Ok(standing)
    }

    /// The names under which core knows an agent.
    pub async fn aliases(&self, agent: &str) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Page {
            agents: Vec<Agent>,
            next_cursor: Option<Value>,
        }
        #[derive(Deserialize)]
        struct Agent {
            agent_id: String,
            name: Option<String>,
        }
        let mut params = json!({});
        loop {
            let page: Page = self.peers.ask(Way::to(CORE), "agent.list", &params).await?;
            match (page.agents.into_iter().find(|it| it.agent_id == agent), page.next_cursor) {
                (None, Some(cursor)) => params = json!({ "cursor": cursor }),
                (found, _) => return Ok(found.and_then(|it| it.name).into_iter().collect()),
            }
        }
    }
}

pub fn operator() -> Value {
    json!({"operator": true})
}

/// Asks core to raise the card of a version that waits. Gives the version's state after that.
pub async fn request(
    inside: &Inside,
    flow_id: String,
    card_id: String,
    author: Value,
) -> Result<InstallState, Failure> {
    let card = op(&inside.handle, "card.show", &json!({ "card_id": card_id })).await?;
    let CardView { title, approval, dry_run, .. } = decode("basal", &card)?;
    let look = inside.handle.link(move |link| {
        let flow = link.flow(&flow_id).map(|it| (it.pending.clone(), it.row.spent.at(link.now())));
        let Some((Some(install), spent)) = flow else { return Ok(None) };
        Ok(Some((link.code(&install.code_hash)?, install, spent.tokens)))
    });
    let found = look.await?.filter(|(_, install, _)| install.card_id == card_id);
    let Some(((code, install, tokens), approval)) = found.zip(approval) else {
        return Ok(InstallState::Stale);
    };
    let manifest = &install.grants.manifest;
    let (id, version) = (&manifest.id, manifest.version);
    let window = duration::format(manifest.llm.map_or(86_400_000, |grant| grant.window_ms));
    let mut about = json!({
        "flow_id": id, "version": version, "code_hash": code.hash, "script": code.script,
        "manifest_json": code.manifest, "author": author, "warnings": approval.warnings,
        // basal counts tokens of all kinds as one sum.
        "token_usage": {
            "window": window, "fresh_input": tokens, "cache_write": 0, "output": 0, "cache_read": 0,
        },
    });
    if let Some(node) = &manifest.placement {
        about["placement"] = format!("machine:{node}").into();
    }
    let options = [("approve", "Approve", "grant"), ("decline", "Decline", "decline")];
    let mut card = envelope("flow_install", id, &title, &approval.purpose, &options);
    card["args_digest"] = code.hash.into();
    card["dedup_key"] = format!("flow_install:{id}:{version}").into();
    card["facts"] = json!([]);
    card["preview"] = json!({"label": "What it may do", "text": approval.to_string()});

    #[derive(Serialize)]
    struct Card {
        #[serde(flatten)]
        card: Value,
        flow_install: About,
    }
    #[derive(Serialize)]
    struct About {
        #[serde(flatten)]
        about: Value,
        dry_run_summary: Option<Json>,
    }
    let card = Card { card, flow_install: About { about, dry_run_summary: dry_run } };
    inside.fleet.peers.manage(Way::to(CORE), "flow.install_request", &card).await?;
    Ok(match conclude(&inside.fleet, &inside.handle, install).await? {
        Standing::Active => InstallState::Approved,
        Standing::Withdrawn => InstallState::Rejected,
        Standing::Undecided | Standing::Unheard => InstallState::Pending,
    })
}

/// Makes the store agree with core about one version.
async fn conclude(
    fleet: &Fleet,
    handle: &Handle,
    install: Arc<Install>,
) -> Result<Standing, Failure> {
    let standing = fleet.standing(&install).await?;
    if let Standing::Active | Standing::Withdrawn = standing {
        handle.link(move |link| link.decide(&install, standing == Standing::Active)).await?;
    }
    Ok(standing)
}

/// A hint says only which flow to ask about. Its new version goes first, so that the old one is
/// replaced and not revoked.
pub async fn catch_up(fleet: &Fleet, handle: &Handle, flow_id: String) -> Result<(), Failure> {
    let versions = handle.link(move |link| {
        Ok(link.flow(&flow_id).map(|flow| [flow.pending.clone(), flow.approved.clone()]))
    });
    for install in versions.await?.into_iter().flatten().flatten() {
        conclude(fleet, handle, install).await?;
    }
    Ok(())
}

/// Takes up the answers whose hints were lost, and the operator's installs that came by another
/// door. Any other author repeats a request that failed.
pub async fn keep_in_step(inside: Arc<Inside>) {
    let mut news = inside.handle.news();
    keep_up("install cards", &inside.handle, async || {
        news.mark_unchanged();
        let pending = inside.handle.link(|link| Ok(link.pending())).await?;
        let (is_waiting, mut outcome) = (!pending.is_empty(), Ok(()));
        for (install, owner) in pending {
            let (id, card_id) = (install.grants.manifest.id.clone(), install.card_id.clone());
            if conclude(&inside.fleet, &inside.handle, install).await? == Standing::Unheard
                && owner.is_none()
            {
                outcome = request(&inside, id, card_id, operator()).await.and(outcome);
            }
        }
        outcome?;
        tokio::select! {
            _ = news.changed() => tokio::time::sleep(Duration::from_secs(1)).await,
            () = tokio::time::sleep(LOOK_AGAIN), if is_waiting => {}
        }
        Ok(())
    })
    .await;
}

#[test]
fn only_active_with_the_same_hash_is_approval() {
    let of = |state: &str, hash: Option<&str>| {
        Status { state: state.into(), code_hash: hash.map(Into::into), scope: None }.of("h")
    };
    assert_eq!(of("active", Some("h")), Standing::Active);
    assert_eq!([of("active", Some("other")), of("active", None)], [Standing::Withdrawn; 2]);
    assert_eq!(of("revoked", Some("h")), Standing::Withdrawn);
    assert_eq!([of("executed", Some("h")), of("a new state", Some("h"))], [Standing::Undecided; 2]);
}

//! The approval card: all that the operator agrees to, in plain words.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::calls::{Class, DigestAction, Grants};
use crate::manifest::{
    Claim, Libraries, Limits, LlmGrant, Manifest, NetGrant, Reach, Root, Severity, Trigger, is_read,
};
use crate::model::usd;
use crate::text::{escape, escape_lines, without_mark};
use crate::{Code, FlowRow, duration};

/// Whatever the flow's author wrote is already escaped here, so any surface may show it as text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub flow_id: String,
    pub version: u32,
    pub code_hash: String,
    pub title: Option<String>,
    pub purpose: String,
    pub explanation: Option<String>,
    pub changes: Option<String>,
    /// When it runs.
    pub runs: String,
    /// For a package: who gets instances, and how a template's values narrow the grants below.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<String>,
    pub grants: Vec<Permission>,
    /// Only those above their defaults.
    pub raised_limits: Vec<String>,
    /// How much of its budgets for models is used now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent: Option<String>,
    pub warnings: Vec<Warning>,
    pub script: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub typescript: bool,
    /// The source of each import.
    #[serde(default, skip_serializing_if = "Libraries::is_empty")]
    pub libraries: Libraries,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub allows: String,
    /// For a grant that changes something: what happens to a call that a crash cuts short.
    pub after_crash: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub code: String,
    pub detail: String,
}

impl Approval {
    pub fn new(grants: &Grants, code: &Code) -> Approval {
        let manifest = &grants.manifest;
        let lines = |text: &str| escape_lines(text).replace("\r\n", "\n");
        let source = |text: &str| lines(without_mark(text));
        Approval {
            flow_id: manifest.id.clone(),
            version: manifest.version,
            code_hash: code.hash.clone(),
            title: manifest.title.as_deref().map(|title| escape(title).into_owned()),
            purpose: lines(&manifest.purpose),
            explanation: manifest.explanation.as_deref().map(lines),
            changes: manifest.changes.as_deref().map(lines),
            runs: match &manifest.trigger {
                Trigger::Manual => "only when started by hand".to_owned(),
                Trigger::Schedule(schedule) if grants.binding.package => {
                    schedule.describe().replace("its approval", "an instance's start")
                }
                Trigger::Schedule(schedule) => schedule.describe(),
                Trigger::Events(events) => {
                    let events: Vec<_> = events.iter().map(|it| it.filter.describe()).collect();
                    format!("on each event {}", events.join(", or "))
                }
            },
            instances: instances(grants),
            grants: permissions(grants),
            raised_limits: raised_limits(manifest),
            spent: None,
            warnings: warnings(grants),
            script: source(&code.script),
            libraries: code.libraries.iter().map(|(name, it)| (name.clone(), source(it))).collect(),
            typescript: grants.binding.typescript,
        }
    }

    /// Adds what follows from the flow's past: its `kv` epochs, and what it has spent.
    pub fn replacing(mut self, flow: &FlowRow, manifest: &Manifest, now: i64) -> Approval {
        self.spent = manifest.llm.map(|grant| flow.spent.describe(now, &grant));
        if flow.approved.is_some() && manifest.template.is_some() {
            let detail = "live instances move to it: those whose values it refuses end, and none \
                          outlives its `max_lifetime`";
            self.warnings
                .push(Warning { code: "instances_move".to_owned(), detail: detail.into() });
        }
        let epochs = &flow.epochs;
        if !epochs.is_empty() && !epochs.contains(&manifest.state_epoch) {
            let detail = "it has another `state_epoch`, so it starts from an empty `kv`".to_owned();
            self.warnings.push(Warning { code: "state_reset".to_owned(), detail });
        }
        self
    }
}

fn instances(Grants { manifest, binding }: &Grants) -> Vec<String> {
    let Some(template) = &manifest.template else {
        let each = "one for each agent that you give it to; it does not run itself".to_owned();
        return Vec::from_iter(binding.package.then_some(each));
    };
    let in_all = template.max_live.map_or(String::new(), |most| format!(", {most} in all"));
    let (each, life) = (template.max_per_agent, duration::format(template.max_lifetime_ms));
    let quota = format!(
        "any agent may make {each}{in_all}, with no card; each lasts up to {life} at a time"
    );
    let params = template.params.iter().map(|param| {
        let bounds = param.bounds.describe(binding.under_of(&param.name));
        match template.places(&param.name).join(" and ") {
            places if places.is_empty() => {
                format!("- {}: {bounds}, for the script alone", param.name)
            }
            places => format!("- {}: {bounds}, which narrows {places}", param.name),
        }
    });
    [quota].into_iter().chain(params).collect()
}

fn permissions(Grants { manifest, binding }: &Grants) -> Vec<Permission> {
    let mut all = Vec::new();
    let mut allow = |allows: String, after_crash: Option<&str>| {
        all.push(Permission { allows, after_crash: after_crash.map(str::to_owned) });
    };
    for root in &binding.fs_read {
        allow(format!("read files in {}", place(root)), None);
    }
    for root in &binding.fs_write {
        let after_crash = "a write is finished, and never made twice";
        allow(format!("create and replace files in {}", place(root)), Some(after_crash));
    }
    for root in &binding.git_read {
        allow(format!("read the git history of {}", place(root)), None);
    }
    for grant in manifest.net.iter() {
        allow(format!("send {} to {}", grant.methods.join(", "), grant.origin), resend(grant));
    }
    for grant in manifest.secrets.iter() {
        let (name, methods, target) = (&grant.name, grant.methods.join(", "), &grant.target);
        allow(format!("have your secret {name} added to {methods} under {target}"), None);
    }
    for (grant, tool) in manifest.ops.iter().zip(&binding.ops) {
        let name = format!("{}/{}", tool.module, escape(&tool.op));
        match tool.class {
            Class::Query => allow(format!("call {name}, a query that only reads"), None),
            class => {
                let (is_keyed, kind) = (
                    class == Class::Keyed,
                    if class == Class::Keyed { "keyed" } else { "a mutation" },
                );
                allow(
                    format!("call {name}, which changes things ({kind})"),
                    Some(after_crash(is_keyed, grant.reject_unknown)),
                );
            }
        }
    }
    if let Some(grant) = &manifest.llm {
        let LlmGrant { iq, tokens, max_output, .. } = grant;
        let window = duration::format(grant.window_ms);
        let dollars = grant.cost.map_or("with no limit in dollars".to_owned(), |cost| {
            let (run, all, window) =
                (usd(cost.per_run), usd(cost.nano_usd), duration::format(cost.window_ms));
            format!("and ${run} a run, and ${all} in any {window}")
        });
        allow(
            format!(
                "ask a model of iq {iq}: {max_output} tokens an answer, {tokens} in each {window}, {dollars}"
            ),
            Some("an answer that was lost is asked for again, within the same budgets"),
        );
        if grant.tools {
            allow(
                "let that model call the ops above, with arguments of its choosing".to_owned(),
                None,
            );
        }
    }
    for grant in &manifest.digests {
        let effect = match grant.digest_max {
            DigestAction::Silent => "silently",
            DigestAction::Piggyback => "for its next turn, without waking it",
            DigestAction::Wake => "and wake it",
        };
        allow(format!("put items in the inbox of {} {effect}", grant.agents.describe()), None);
        if grant.break_through {
            allow(format!("break through to {}", grant.agents.describe()), None);
        }
    }
    for room in &manifest.rooms {
        let mentions = if room.mentions { ", and mention its members" } else { "" };
        allow(format!("post in room {}{mentions}", room.room_id), None);
    }
    for Claim { agents, source_kind } in &manifest.claims {
        allow(format!("take over the {source_kind} notifications of {}", agents.describe()), None);
    }
    for agents in &manifest.board_read {
        allow(format!("read the board of {}", agents.describe()), None);
    }
    for agents in &manifest.status {
        allow(format!("set the status line of {}", agents.describe()), None);
    }
    for agents in &manifest.facts.targets {
        let text = if manifest.facts.text { ", and read its status lines" } else { "" };
        allow(format!("learn facts about {}{text}", agents.describe()), None);
    }
    for filter in &manifest.waits {
        allow(format!("wait for and read the events {}", filter.describe()), None);
    }
    match manifest.notice_max {
        Some(Severity::Info) => allow("send you notices".to_owned(), None),
        Some(Severity::Attention) => {
            allow("send you notices that ask for attention".to_owned(), None)
        }
        None => {}
    }
    if manifest.resolves_waits {
        allow("resolve what its agent waits for".to_owned(), None);
    }
    if manifest.ask {
        allow("put questions to you".to_owned(), None);
    }
    all
}

fn place(root: &Root) -> String {
    if root.named == root.real {
        return escape(&root.real).into_owned();
    }
    format!("{} (where {} leads)", escape(&root.real), escape(&root.named))
}

fn resend(grant: &NetGrant) -> Option<&'static str> {
    if grant.methods.iter().all(|method| is_read(method)) {
        return None;
    }
    Some(after_crash(grant.idempotency_header.is_some(), grant.reject_unknown))
}

fn after_crash(is_keyed: bool, reject_unknown: bool) -> &'static str {
    match (is_keyed, reject_unknown) {
        (true, _) => "a write is sent again with the same key, which the server must honour",
        (false, true) => "a write is never sent again; the script is told that it is in doubt",
        (false, false) => "a write is never sent again; the run stops until you settle it",
    }
}

fn raised_limits(manifest: &Manifest) -> Vec<String> {
    let (limits, default) = (&manifest.limits, Limits::DEFAULT);
    let count: fn(u64) -> String = |count| count.to_string();
    let time: fn(u64) -> String = duration::format;
    [
        ("runs at once", manifest.concurrency.into(), Manifest::DEFAULT_CONCURRENCY.into(), count),
        ("deadline per run", manifest.deadline_ms, Manifest::DEFAULT_DEADLINE_MS, time),
        ("runs a minute", limits.runs_per_minute.into(), default.runs_per_minute.into(), count),
        ("calls per run", limits.calls_per_run.into(), default.calls_per_run.into(), count),
        ("CPU per run", limits.cpu_ms, default.cpu_ms, time),
        ("MB of memory", limits.memory_mb.into(), default.memory_mb.into(), count),
    ]
    .into_iter()
    .filter(|(_, asked, default, _)| asked > default)
    .map(|(name, asked, default, show)| {
        format!("{name}: {} (default {})", show(asked), show(default))
    })
    .collect()
}

fn warnings(Grants { manifest, binding }: &Grants) -> Vec<Warning> {
    let mut all = Vec::new();
    let mut warn = |code: &str, detail: String| {
        let warning = Warning { code: code.to_owned(), detail };
        if !all.contains(&warning) {
            all.push(warning);
        }
    };
    for NetGrant { origin, reach, .. } in manifest.net.iter() {
        if origin.starts_with("http:") {
            warn("plain_origin", format!("requests to {origin} are not encrypted"));
        }
        if *reach == Reach::Any {
            warn("private_origin", format!("{origin} may be on this machine or a private network"));
        }
    }
    for grant in manifest.secrets.iter() {
        let (name, target) = (&grant.name, &grant.target);
        if target.scheme() == "http" {
            warn("plain_secret", format!("the secret {name} is sent to {target} unencrypted"));
        }
        if grant
            .methods
            .iter()
            .all(|it| crate::calls::net_grant(&manifest.net, target, it).is_err())
        {
            warn(
                "unused_secret",
                format!("`net.fetch` grants no request that {name} could go with"),
            );
        }
    }
    let reads_private_data =
        !binding.fs_read.is_empty() || !binding.git_read.is_empty() || !binding.ops.is_empty();
    for grant in manifest.net.iter().filter(|_| reads_private_data) {
        // Even a GET carries data out, in its URL.
        let detail = format!("what it reads on this machine, it can send to {}", grant.origin);
        warn("data_can_leave", detail);
    }
    if manifest.llm.is_some() && binding.package {
        warn(
            "budget_per_instance",
            "each instance has these budgets for models to itself".to_owned(),
        );
    }
    if manifest.llm.is_some() && reads_private_data {
        warn("data_can_leave", "what it reads on this machine, it can send to a model".to_owned());
    }
    for tool in binding.ops.iter().filter(|tool| tool.class != Class::Query) {
        if manifest.trigger.subscriptions().iter().any(|it| it.filter.module == tool.module) {
            warn("may_loop", format!("it changes {}, whose events start it", tool.module));
        }
    }
    for root in binding.fs_read.iter().chain(&binding.fs_write) {
        let holds_home = binding.home.as_ref().is_some_and(|home| root.below(home).is_some());
        if root.real == "/" || holds_home {
            let root = escape(&root.real);
            warn("wide_root", format!("{root} covers your whole home folder, keys included"));
        }
    }
    for repo in &binding.git_read {
        if binding.fs_write.iter().any(|root| root.below(&repo.real).is_some()) {
            let repo = escape(&repo.real);
            let detail =
                format!("it can change the hooks and config that your git obeys in {repo}");
            warn("writes_repository", detail);
        }
    }
    all
}

/// The script comes first, so that what it may do is on the screen when the question is asked.
impl fmt::Display for Approval {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (name, source) in &self.libraries {
            listing(out, &format!("Library {name}"), source)?;
        }
        listing(
            out,
            if self.typescript { "Script, in TypeScript" } else { "Script" },
            &self.script,
        )?;
        row(out, "Flow", [format!("{}, version {}", self.flow_id, self.version)])?;
        row(out, "Title", &self.title)?;
        row(out, "Purpose", self.purpose.lines())?;
        row(out, "Details", self.explanation.iter().flat_map(|text| text.lines()))?;
        row(out, "Changes", self.changes.iter().flat_map(|text| text.lines()))?;
        row(out, "Runs", [&self.runs])?;
        row(out, "Instances", &self.instances)?;
        let grants = self.grants.iter().flat_map(|grant| {
            let after_crash =
                grant.after_crash.iter().map(|what| format!("  after a crash, {what}"));
            [format!("- {}", grant.allows)].into_iter().chain(after_crash)
        });
        row(out, "May", grants.chain(["- keep its own state, and nothing else".to_owned()]))?;
        row(out, "Limits", &self.raised_limits)?;
        row(out, "Spent", &self.spent)?;
        row(out, "Warnings", self.warnings.iter().map(|warning| format!("! {}", warning.detail)))?;
        write!(out, "{:<10}{}", "Hash", self.code_hash)
    }
}

fn listing(out: &mut fmt::Formatter, title: &str, source: &str) -> fmt::Result {
    writeln!(out, "{title}")?;
    for (index, line) in source.lines().enumerate() {
        writeln!(out, "{}", format!("{:>4} | {line}", index + 1).trim_end())?;
    }
    writeln!(out)
}

/// Only labels start at the margin, so an author's text cannot pose as a row of the card.
fn row(
    out: &mut fmt::Formatter,
    mut label: &str,
    lines: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    lines.into_iter().try_for_each(|line| writeln!(out, "{:<10}{line}", std::mem::take(&mut label)))
}

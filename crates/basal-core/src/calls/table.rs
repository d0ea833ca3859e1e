//! Every call that a script can make to the parent.

use super::{Action, Class, Grants, Local, fetch, files, git, local, models, ops, waits};
use crate::Failure;
use crate::shape::Object;

pub struct HostCall {
    /// Where the script finds it, and its `op` in the journal.
    pub name: &'static str,
    /// The names under which its arguments are sent and recorded.
    pub params: &'static [&'static str],
    /// The classes it can have. Where there are several, its arguments and its grant decide.
    pub classes: &'static [Class],
    /// The manifest field that allows it, if it needs one.
    pub grant: Option<&'static str>,
    /// Its TypeScript type.
    pub signature: &'static str,
    pub(super) check: fn(&Grants, &Object) -> Result<Action, Failure>,
}

pub const TABLE: &[HostCall] = &[
    HostCall {
        name: "kv.get",
        params: &["key"],
        classes: &[Class::Local],
        grant: None,
        signature: "(key: string) => Promise<any>",
        check: local::kv_get,
    },
    HostCall {
        name: "kv.set",
        params: &["key", "value", "options"],
        classes: &[Class::Local],
        grant: None,
        signature: "(key: string, value: unknown, options?: { ifAbsent?: boolean; ttl?: number | \
                    string }) => Promise<boolean>",
        check: local::kv_set,
    },
    HostCall {
        name: "kv.delete",
        params: &["key"],
        classes: &[Class::Local],
        grant: None,
        signature: "(key: string) => Promise<boolean>",
        check: local::kv_delete,
    },
    HostCall {
        name: "kv.list",
        params: &["prefix"],
        classes: &[Class::Local],
        grant: None,
        signature: "(prefix?: string) => Promise<string[]>",
        check: local::kv_list,
    },
    HostCall {
        name: "fs.read",
        params: &["path", "options"],
        classes: &[Class::Query],
        grant: Some("fs.read"),
        signature: "(path: string, options?: { maxBytes?: number }) => Promise<{ text: string }>",
        check: files::read,
    },
    HostCall {
        name: "fs.list",
        params: &["dir"],
        classes: &[Class::Query],
        grant: Some("fs.read"),
        signature: "(dir: string) => Promise<{ name: string; kind: 'file' | 'dir' | 'symlink' | \
                    'other' }[]>",
        check: files::list,
    },
    HostCall {
        name: "fs.stat",
        params: &["path"],
        classes: &[Class::Query],
        grant: Some("fs.read"),
        signature: "(path: string) => Promise<{ exists: boolean; kind?: 'file' | 'dir' | \
                    'other'; size?: number; mtime_ms?: number }>",
        check: files::stat,
    },
    HostCall {
        name: "fs.write",
        params: &["path", "text"],
        classes: &[Class::Keyed],
        grant: Some("fs.write"),
        signature: "(path: string, text: string) => Promise<{ bytes: number }>",
        check: files::write,
    },
    HostCall {
        name: "git.log",
        params: &["repo", "options"],
        classes: &[Class::Query],
        grant: Some("git.read"),
        signature: "(repo: string, options?: { ref?: string; path?: string; sinceMs?: number; \
                    maxCount?: number }) => Promise<{ sha: string; subject: string; author_ms: \
                    number }[]>",
        check: git::log,
    },
    HostCall {
        name: "git.revParse",
        params: &["repo", "ref"],
        classes: &[Class::Query],
        grant: Some("git.read"),
        signature: "(repo: string, ref: string) => Promise<string>",
        check: git::rev_parse,
    },
    HostCall {
        name: "git.describeTags",
        params: &["repo", "options"],
        classes: &[Class::Query],
        grant: Some("git.read"),
        signature: "(repo: string, options?: { pattern?: string }) => Promise<{ nearest: string \
                    | null; tags: string[] }>",
        check: git::describe_tags,
    },
    HostCall {
        name: "git.show",
        params: &["repo", "rev", "path"],
        classes: &[Class::Query],
        grant: Some("git.read"),
        signature: "(repo: string, rev: string, path: string) => Promise<string>",
        check: git::show,
    },
    HostCall {
        name: "git.diff",
        params: &["repo", "from", "to", "options"],
        classes: &[Class::Query],
        grant: Some("git.read"),
        signature: "(repo: string, from: string, to: string, options?: { path?: string }) => \
                    Promise<string>",
        check: git::diff,
    },
    HostCall {
        name: "net.fetch",
        params: &["url", "options"],
        classes: &[Class::Query, Class::Keyed, Class::Mutation],
        grant: Some("net.fetch"),
        signature: "(url: string | URL, options?: { method?: string; headers?: Record<string, \
                    string>; body?: unknown; timeout?: number | string; retry?: number | boolean; \
                    secret?: string; idempotencyKey?: string }) => Promise<{ status: number; \
                    headers: Record<string, string>; body: string | null; body_error?: string }>",
        check: fetch::fetch,
    },
    HostCall {
        name: "ops.call",
        params: &["module", "op", "args"],
        classes: &[Class::Query, Class::Keyed, Class::Mutation],
        grant: Some("ops"),
        signature: "(module: string, op: string, args?: Record<string, unknown>) => Promise<any>",
        check: ops::call,
    },
    HostCall {
        name: "llm",
        params: &["request"],
        classes: &[Class::Query],
        grant: Some("llm"),
        signature: "(request: { prompt: string; system?: string; max_output?: number; \
                    temperature?: number; schema?: object }) => Promise<{ text: string; value?: \
                    any; stop: 'end' | 'length' | 'refusal'; usage: ModelUsage }>",
        check: models::llm,
    },
    HostCall {
        name: "classify",
        params: &["text", "labels"],
        classes: &[Class::Query],
        grant: Some("llm"),
        signature: "<Label extends string>(text: string, labels: readonly Label[]) => Promise<Label>",
        check: models::classify,
    },
    HostCall {
        name: "runAgent",
        params: &["request"],
        classes: &[Class::Query],
        grant: Some("llm.tools"),
        signature: "(request: { prompt: string; system?: string; tools: { module: string; op: \
                    string }[]; maxSteps?: number; max_output?: number; temperature?: number }) \
                    => Promise<{ text: string; steps: number; stop: 'end' | 'length' | 'refusal'; \
                    usage: ModelUsage }>",
        check: models::run_agent,
    },
    HostCall {
        name: "sink.digest",
        params: &["agent", "item", "action", "options"],
        classes: &[Class::Local, Class::Keyed],
        grant: Some("sinks"),
        signature: "(agent: string, item: { title: string; body: string; data?: unknown; links?: \
                    ({ kind: 'url'; url: string } | { kind: 'work'; id: string })[] }, action?: 'silent' | 'piggyback' | 'wake', \
                    options?: { replace_key?: string }) => Promise<{ disposition: string }>",
        check: local::digest,
    },
    HostCall {
        name: "sink.status",
        params: &["agent", "text"],
        classes: &[Class::Local, Class::Keyed],
        grant: Some("status"),
        signature: "(agent: string, text: string) => Promise<{ disposition: string }>",
        check: local::status,
    },
    HostCall {
        name: "sink.notice.send",
        params: &["notice"],
        classes: &[Class::Local, Class::Keyed],
        grant: Some("sinks"),
        signature: "(notice: { title: string; severity: 'info' | 'attention'; key: string; \
                    body?: string }) => Promise<{ outcome: 'sent' | 'unchanged' }>",
        check: waits::send_notice,
    },
    HostCall {
        name: "sink.notice.resolve",
        params: &["notice"],
        classes: &[Class::Local, Class::Keyed],
        grant: Some("sinks"),
        signature: "(notice: { key: string }) => Promise<{ outcome: 'resolved' | 'unchanged' }>",
        check: waits::resolve_notice,
    },
    HostCall {
        name: "sink.wait.resolve",
        params: &["outcome", "note"],
        classes: &[Class::Local, Class::Keyed],
        grant: Some("sinks"),
        signature: "(outcome: 'met' | 'failed', note?: string) => Promise<{ resolved: number }>",
        check: waits::resolve_wait,
    },
    HostCall {
        name: "sink.room.post",
        params: &["room_id", "text", "options"],
        classes: &[Class::Local, Class::Keyed],
        grant: Some("sinks"),
        signature: "(room_id: string, text: string, options?: { mentions?: string[] }) => \
                    Promise<{ room_id: string; seq: number }>",
        check: waits::post,
    },
    HostCall {
        name: "instance.end",
        params: &[],
        classes: &[Class::Local],
        grant: None,
        signature: "() => Promise<void>",
        check: |_, _| Ok(Action::Local(Local::EndInstance)),
    },
    HostCall {
        name: "facts",
        params: &["agent", "options"],
        classes: &[Class::Local, Class::Query],
        grant: Some("facts"),
        signature: "(agent: string, options?: { fields?: ('identity' | 'residence' | 'activity' \
                    | 'attention')[] }) => Promise<Record<string, any>>",
        check: waits::facts,
    },
    HostCall {
        name: "waitForEvent",
        params: &["options"],
        classes: &[Class::Local],
        grant: Some("waits"),
        signature: "(options: { module: string; name: string; match?: Record<string, string | \
                    { equals: string } | { pattern: string }>; timeout?: number | string }) => Promise<{ module: string; name: string; \
                    version: number; event_key: string; headers: Record<string, string>; body: \
                    any } | null>",
        check: waits::wait_for_event,
    },
    HostCall {
        name: "ask",
        params: &["question"],
        classes: &[Class::Local],
        grant: Some("ask"),
        signature: "<Option extends string>(question: { title: string; options: Option[]; \
                    timeout?: number | string }) => Promise<Option | null>",
        check: waits::ask,
    },
    HostCall {
        name: "sleep",
        params: &["duration"],
        classes: &[Class::Local],
        grant: None,
        signature: "(duration: number | string) => Promise<void>",
        check: local::sleep,
    },
    HostCall {
        name: "setTimeout",
        params: &["ms"],
        classes: &[Class::Local],
        grant: None,
        signature: "(callback: (...args: any[]) => void, ms?: number, ...args: any[]) => number",
        check: local::timer,
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_row_for_every_call_with_its_classes_and_grant() {
        let manual = include_str!("../../../../docs/built-ins.md");
        for call in TABLE {
            let start = format!("| `{}(", call.name);
            let row = manual.lines().find(|line| line.starts_with(&start)).expect(call.name);
            let classes: Vec<_> = call.classes.iter().map(|class| format!("{class:?}")).collect();
            let grant = call.grant.map_or("none".to_owned(), |grant| format!("`{grant}`"));
            let columns = format!("| {} | {grant} |", classes.join(", ").to_lowercase());
            assert!(row.contains(&columns), "{row}");
        }
    }
}

//! Checks the calls that the core answers itself: `kv`, timers and the inbox.

use url::Url;

use super::{Action, Digest, DigestAction, Grants, Kv, Local, denied};
use crate::Failure;
use crate::shape::{Node, Object, Problem};
use crate::text::excerpt;

const MAX_KEY_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 1_048_576;

/// Longer than any deadline, yet safe to add to a time.
const MAX_MS: u64 = 1 << 53;

type Checked = Result<Action, Failure>;

fn kv(call: Kv) -> Checked {
    Ok(Action::Local(Local::Kv(call)))
}

pub(super) fn kv_get(_: &Grants, args: &Object) -> Checked {
    kv(Kv::Get { key: key(args)? })
}

pub(super) fn kv_set(_: &Grants, args: &Object) -> Checked {
    let key = key(args)?;
    let value = args.required("value")?;
    within(value, value.text.len(), MAX_VALUE_BYTES, "bytes of JSON", "kv_limit")?;
    let options = args.section("options", &["ifAbsent", "ttl"], &[])?;
    let ttl = |node| match milliseconds(node)? {
        0 => Err(node.expected("a time to live above zero")),
        ms => Ok(ms),
    };
    kv(Kv::Set {
        key,
        value: value.json()?,
        if_absent: options.optional("ifAbsent", Node::boolean)?.unwrap_or(false),
        ttl_ms: options.optional("ttl", ttl)?,
    })
}

pub(super) fn kv_delete(_: &Grants, args: &Object) -> Checked {
    kv(Kv::Delete { key: key(args)? })
}

pub(super) fn kv_list(_: &Grants, args: &Object) -> Checked {
    let prefix = args.optional("prefix", |node| string_up_to(node, MAX_KEY_BYTES, "kv_limit"))?;
    kv(Kv::List { prefix: prefix.unwrap_or_default() })
}

fn key(args: &Object) -> Result<String, Failure> {
    string_up_to(args.required("key")?, MAX_KEY_BYTES, "kv_limit")
}

pub(super) fn sleep(_: &Grants, args: &Object) -> Checked {
    Ok(Action::Local(Local::Sleep { ms: milliseconds(args.required("duration")?)? }))
}

pub(super) fn timer(_: &Grants, args: &Object) -> Checked {
    Ok(Action::Local(Local::Timer { ms: args.optional("ms", milliseconds)?.unwrap_or(0) }))
}

/// A number of milliseconds, or a duration. A time already past is zero.
pub(super) fn milliseconds(node: Node) -> Result<u64, Problem> {
    let ms = match node.number() {
        Some(number) => number.ceil() as u64,
        None if node.is_string() => node.duration_ms()?,
        None => return Err(node.expected("milliseconds, or a duration such as \"90s\"")),
    };
    Ok(ms.min(MAX_MS))
}

pub(super) fn digest(grants: &Grants, args: &Object) -> Checked {
    let agent = args.required("agent")?.string()?;
    let Some(grant) = grants.manifest.digests.iter().find(|grant| grant.agents.covers(&agent))
    else {
        let agent = excerpt(&agent);
        return Err(denied(format!(
            "the manifest has no sink for this agent; \
             add {{\"agent\": \"{agent}\", \"digest_max\": \"piggyback\"}} to `sinks`"
        )));
    };
    let action = args.optional("action", |node| node.choice(&DigestAction::NAMED))?;
    let action = action.unwrap_or(grant.digest_max);
    if action > grant.digest_max {
        let (asked, most) = (action.name(), grant.digest_max.name());
        return Err(denied(format!(
            "`{asked}` is more than the `{most}` granted for `{agent}`; raise its `digest_max`"
        )));
    }
    let item = args.required("item")?;
    check_item(item)?;
    let replace_key = args
        .section("options", &["replace_key"], &[])?
        .optional("replace_key", |node| string_up_to(node, MAX_KEY_BYTES, "too_large"))?;
    Ok(Action::Local(Local::Digest(Digest { agent, item: item.json()?, action, replace_key })))
}

fn check_item(node: Node) -> Result<(), Failure> {
    let item = node.object(&["title", "body", "data", "links"], &[])?;
    let title = item.required("title")?;
    within(title, title.string()?.chars().count(), 200, "characters", "too_large")?;
    string_up_to(item.required("body")?, 4_096, "too_large")?;
    if let Some(data) = item.get("data") {
        within(data, data.text.len(), 8_192, "bytes of JSON", "too_large")?;
    }
    let Some(node) = item.get("links") else { return Ok(()) };
    let links = node.array()?;
    within(node, links.len(), 8, "links", "too_large")?;
    for link in links {
        let link = link.object(&["kind", "url", "id"], &[])?;
        if link.required("kind")?.choice(&[("url", false), ("work", true)])? {
            string_up_to(link.required("id")?, 256, "too_large")?;
            if link.get("url").is_none() {
                continue;
            }
        }
        let node = link.required("url")?;
        let url = Url::parse(&string_up_to(node, 2_048, "too_large")?);
        // Whoever shows the item will make this clickable.
        if !url.is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(node.expected("an http or https URL").into());
        }
    }
    Ok(())
}

pub(super) fn status(grants: &Grants, args: &Object) -> Checked {
    let agent = args.required("agent")?.string()?;
    if !grants.manifest.status.iter().any(|agents| agents.covers(&agent)) {
        let agent = excerpt(&agent);
        return Err(denied(format!(
            "the manifest does not grant this agent's status line; add \"{agent}\" to `status`"
        )));
    }
    let text = string_up_to(args.required("text")?, 1_024, "too_large")?;
    Ok(Action::Local(Local::Status { agent, text }))
}

pub(super) fn string_up_to(node: Node, max_bytes: usize, code: &str) -> Result<String, Failure> {
    let text = node.string()?;
    within(node, text.len(), max_bytes, "bytes", code)?;
    Ok(text)
}

pub(super) fn within(
    node: Node,
    size: usize,
    max: usize,
    unit: &str,
    code: &str,
) -> Result<(), Failure> {
    if size > max {
        return Err(node.problem(format!("has {size} {unit}; the most is {max}")).with_code(code));
    }
    Ok(())
}

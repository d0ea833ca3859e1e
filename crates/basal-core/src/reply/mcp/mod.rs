//! When a tool of an MCP server may be called, and what the server's answer proves.

mod result;

use serde::Deserialize;

use super::{Conclusion, Try};
use crate::Failure;
use crate::calls::{Class, Dispatch, OpCall};
use crate::text::excerpt;

pub(crate) const TOOL_ERROR: &str = "tool_error";
const UNAVAILABLE: &str = "module_unavailable";

/// Not every server says when its tools change, so no list of them is used for longer than this.
pub const LIST_LIFE_MS: u64 = 60_000;
/// The same for a call that is safe only while its tool keeps its class.
const CLASS_LIFE_MS: u64 = 1_000;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INTERNAL_ERROR: i64 = -32603;
/// A gateway sends these two when it has lost the real server, which may have done the work.
const CONNECTION_CLOSED: i64 = -32000;
const REQUEST_TIMEOUT: i64 = -32001;

#[derive(Debug, Clone, PartialEq)]
pub enum McpReply {
    /// The tool was not called, because [`may_call`] said no to this class, or to its absence.
    ListedAs(Option<Class>),
    /// The JSON of the response's `result`.
    Result(String),
    Error(RpcError),
    /// An HTTP status other than 2xx.
    Status {
        status: u16,
        body: String,
        had_session: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct RpcError {
    pub code: i64,
    #[serde(default)]
    pub message: String,
}

/// How old the server's list of tools may be for this try. An older one must be read again first.
pub fn max_list_age_ms(dispatch: &Dispatch) -> u64 {
    match dispatch.class {
        Class::Mutation => LIST_LIFE_MS,
        // If the tool has become a mutation, an earlier try has already had its effect.
        _ if dispatch.in_doubt => 0,
        _ => CLASS_LIFE_MS,
    }
}

/// A query or a keyed call is sent again when in doubt, which is safe only while its tool is one.
pub fn may_call(dispatch: &Dispatch, listed: Option<Class>) -> bool {
    let approved = dispatch.class;
    listed.is_some_and(|now| approved == Class::Mutation || now == approved || now == Class::Query)
}

pub(super) fn conclude(call: &OpCall, reply: McpReply, tried: Try) -> Conclusion {
    let module = &call.module;
    let failure = |code, why: &str| Failure::new(code, format!("module {module}: {why:.1000}"));
    match reply {
        McpReply::ListedAs(listed) => {
            let op = excerpt(&call.op);
            let message = format!(
                "{module}/{op} is gone, or is not of its approved class; install the flow again"
            );
            match Failure::new("denied", message) {
                denied if tried.may_have_begun && listed.is_some() => {
                    Conclusion::Unknowable(denied)
                }
                denied => Conclusion::Refused(denied),
            }
        }
        McpReply::Result(text) => match result::read(&text) {
            None => {
                let why = "its answer is no result: it may want more input, or answer later";
                Conclusion::Unknown(failure(UNAVAILABLE, why))
            }
            // The work was done, or may have been, and a rejection would say that it was not.
            Some(Err(error)) if tried.class != Class::Query && !is_tools_own_error(&error) => {
                Conclusion::Unknown(error)
            }
            Some(outcome) => Conclusion::Final(outcome),
        },
        McpReply::Error(error) => of_error(error.code, failure(TOOL_ERROR, &error.message), tried),
        McpReply::Status { status, body, had_session } => {
            let answered = failure(UNAVAILABLE, &format!("it answered with HTTP status {status}"));
            match (status, error_in(&body)) {
                _ if had_session && is_lost_session(status, &body) => {
                    Conclusion::NeverSent(failure(UNAVAILABLE, "it has lost its session"))
                }
                // These turn a request away before any tool sees it.
                (401 | 403 | 405 | 406 | 413 | 415, _) => Conclusion::Refused(answered),
                (_, Some(error)) => {
                    of_error(error.code, failure(TOOL_ERROR, &error.message), tried)
                }
                _ => Conclusion::Unknown(answered),
            }
        }
    }
}

fn of_error(code: i64, failure: Failure, tried: Try) -> Conclusion {
    match code {
        _ if tried.class != Class::Query && may_follow_the_work(&failure.message) => {
            Conclusion::Unknown(failure)
        }
        PARSE_ERROR | INVALID_REQUEST | METHOD_NOT_FOUND => Conclusion::Refused(failure),
        CONNECTION_CLOSED | REQUEST_TIMEOUT | INTERNAL_ERROR => Conclusion::Unknown(failure),
        _ if tried.class == Class::Query => Conclusion::Final(Err(failure)),
        // Even "invalid params" can follow the work, for a result that does not fit its schema.
        _ => Conclusion::Unknown(failure),
    }
}

fn error_in(body: &str) -> Option<RpcError> {
    #[derive(Deserialize)]
    struct Response {
        error: RpcError,
    }
    serde_json::from_str(body).ok().map(|response: Response| response.error)
}

/// The specification says 404. The official SDKs and their examples also answer 400, and only the
/// text tells that from other bad requests, or a 404 from a gateway's error.
fn is_lost_session(status: u16, body: &str) -> bool {
    const SIGNS: [&str; 7] = [
        "session id",
        "session-id",
        "session not found",
        "invalid session",
        "unknown session",
        "session has been terminated",
        "not initialized",
    ];
    let lower = body.to_ascii_lowercase();
    let says_so = SIGNS.iter().any(|sign| lower.contains(sign));
    match status {
        400 => says_so,
        404 => says_so || error_in(body).is_none(),
        _ => false,
    }
}

fn is_tools_own_error(error: &Failure) -> bool {
    error.code == TOOL_ERROR && !may_follow_the_work(&error.message)
}

/// The official SDKs pass on what is thrown around a tool, as `isError` or under any code: a result
/// that fails its schema or, in a gateway, a failed request to the real server.
fn may_follow_the_work(message: &str) -> bool {
    const SIGNS: [&str; 15] = [
        "MCP error -32000",
        "MCP error -32001",
        "MCP error -32603",
        "Output validation error",
        "Invalid tools/call result",
        "output schema",
        "Failed to validate structured content",
        "Invalid structured content",
        "Request timed out",
        "Maximum total timeout exceeded",
        "Timed out while waiting for response",
        "Connection closed",
        "Error POSTing to endpoint",
        "Unexpected content type",
        "fetch failed",
    ];
    SIGNS.iter().any(|sign| message.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_lost_only_if_nothing_says_otherwise() {
        let error = |message| format!(r#"{{"error": {{"code": -32001, "message": "{message}"}}}}"#);
        for (status, body, is_lost) in [
            (404, "Not Found".to_owned(), true),
            (404, error("Session not found"), true),
            (400, error("Bad Request: No valid session ID provided"), true),
            (400, "Invalid or missing session ID".to_owned(), true),
            (404, error("upstream timed out"), false),
            (400, error("upstream session timed out"), false),
            (400, error("sessionId is required"), false),
            (502, error("Session not found"), false),
        ] {
            assert_eq!(is_lost_session(status, &body), is_lost, "{status} {body}");
        }
    }
}

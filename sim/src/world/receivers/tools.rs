//! An MCP server over HTTP, behind a gateway. It never announces that its tools have changed.

use basal_core::calls::{Class, Dispatch};
use basal_core::reply::mcp::{RpcError, max_list_age_ms, may_call};
use basal_core::reply::{McpReply, Reply};
use serde_json::json;

use super::Response;
use crate::Fault;
use crate::history::{Observation, Request};
use crate::world::{LifeId, Strike, World};

#[derive(Default)]
pub struct Server {
    restarts: u32,
    /// Until then, the tool `GET` is a mutation.
    changed_until: u64,
}

/// What a parent knows of the server.
#[derive(Clone, Copy)]
pub struct ToolSession {
    /// The server's, when the session was opened.
    restarts: u32,
    listed_at: u64,
    get_is_query: bool,
    /// The last call got no result, so the next begins with a new list, in a new session if need be.
    pub is_suspect: bool,
}

impl World {
    pub(super) fn call_tool(
        &mut self,
        life: LifeId,
        dispatch: &Dispatch,
        request: Request,
        strike: Strike,
    ) -> Response {
        let now = self.now();
        let server = &mut self.receivers.tool_server;
        match strike {
            Some((Fault::SessionLost, _)) => server.restarts += 1,
            Some((Fault::ToolChanges, ms)) if server.changed_until <= now => {
                server.changed_until = now + ms;
                self.observe(Observation::ToolChanged { ms });
            }
            _ => {}
        }
        let session = self.tool_session(life, max_list_age_ms(dispatch));
        let is_query = request.is_read() && session.get_is_query;
        let listed = Some(if is_query { Class::Query } else { Class::Mutation });
        if !may_call(dispatch, listed) {
            return Response::turned_away(Reply::Mcp(McpReply::ListedAs(listed)));
        }
        if session.restarts != self.receivers.tool_server.restarts {
            return Response::turned_away(Reply::Mcp(self.lost_session()));
        }
        let is_read = request.is_read();
        let answer = json!({ "status": 200, "headers": {}, "body": self.perform(request) });
        match strike {
            Some((Fault::GatewayTimeout, _)) => {
                Response::in_doubt(Reply::Mcp(self.late_error(is_read)))
            }
            _ => {
                let result = json!({ "content": [], "structuredContent": answer });
                Response::done(Reply::Mcp(McpReply::Result(result.to_string())))
            }
        }
    }

    fn tool_session(&mut self, life: LifeId, max_age_ms: u64) -> ToolSession {
        let (now, Server { restarts, changed_until }) = (self.now(), &self.receivers.tool_server);
        let get_is_query = *changed_until <= now;
        let new =
            ToolSession { restarts: *restarts, listed_at: now, get_is_query, is_suspect: false };
        let Ok(life) = self.living(life) else { return new };
        let kept = &mut life.tries.tool_session;
        kept.take_if(|it| it.is_suspect || it.listed_at + max_age_ms <= now);
        *kept.get_or_insert(new)
    }

    /// As the official TypeScript SDK and its examples answer.
    fn lost_session(&mut self) -> McpReply {
        const ANSWERS: [(u16, i64, &str); 3] = [
            (404, -32001, "Session not found"),
            (400, -32000, "Bad Request: No valid session ID provided"),
            (400, -32000, "Bad Request: Server not initialized"),
        ];
        let (status, code, message) = ANSWERS[self.random.usize(..ANSWERS.len())];
        let body = json!({ "error": { "code": code, "message": message }, "id": null });
        McpReply::Status { status, body: body.to_string(), had_session: true }
    }

    /// An error for work that was done.
    fn late_error(&mut self, is_read: bool) -> McpReply {
        let error =
            |code, message: &str| McpReply::Error(RpcError { code, message: message.into() });
        match if is_read { 0 } else { self.random.u8(..6) } {
            0 => error(-32001, "Request timed out"),
            1 | 2 => error(-32001, "upstream took too long"),
            3 => error(-32602, "Invalid tools/call result"),
            4 => McpReply::Status { status: 504, body: String::new(), had_session: true },
            _ => {
                let part = json!({ "type": "text", "text": "MCP error -32001: Request timed out" });
                McpReply::Result(json!({ "content": [part], "isError": true }).to_string())
            }
        }
    }
}

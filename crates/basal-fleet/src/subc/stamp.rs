//! Who is calling. Only the daemon's stamp on the route says so, never the request.

use basal_core::manifest::is_agent_name;
use cortexkit_role_tool_provider::consumer_reads_held_reply_v1;
use cortexkit_role_tool_provider::scope::ScopeIdentity;
use subc_client_rs::{CallMode, RouteBindRequest};
use subc_protocol::{Principal, RouteTarget};

use crate::subc::peers::CORE;

const OPERATOR: &str = "callosum";

#[derive(Debug, Clone, PartialEq)]
pub enum Role {
    Operator,
    Core,
    Agent(String),
    /// Any process that can read the connection file.
    Local,
    Nobody,
}

#[derive(Debug)]
pub struct Stamp {
    pub role: Role,
    pub principal: String,
    pub scope: Option<ScopeIdentity>,
    pub mode: CallMode,
    pub is_tool_route: bool,
    /// It can take "still running" for an answer, and fetch the result later.
    pub takes_held_replies: bool,
}

impl Stamp {
    pub fn of(bind: &RouteBindRequest) -> Stamp {
        Stamp {
            role: role(bind),
            principal: name(bind.principal.as_ref().unwrap_or(&Principal::Unverified)),
            scope: bind.scope.as_ref().map(|scope| ScopeIdentity {
                owner: name(&scope.owner),
                scope_ref: scope.scope_ref.clone(),
                scope_epoch: scope.scope_epoch,
            }),
            mode: bind.call_mode.clone(),
            is_tool_route: matches!(bind.target, RouteTarget::ToolProvider { .. }),
            takes_held_replies: consumer_reads_held_reply_v1(bind.consumer_capabilities.as_deref()),
        }
    }
}

fn role(bind: &RouteBindRequest) -> Role {
    let is = |principal: &Principal, module| *principal == reserved(module);
    match (&bind.scope, &bind.principal) {
        // The scopes of flows and programs name an agent too, and must not act as it.
        _ if bind.call_mode != CallMode::Classic => Role::Nobody,
        (Some(scope), _) if scope.owner_authorized && is(&scope.owner, CORE) => {
            let agent = scope.attributes.agent_id.clone().filter(|id| is_agent_name(id));
            agent.map_or(Role::Nobody, Role::Agent)
        }
        (None, Some(principal)) if is(principal, OPERATOR) => Role::Operator,
        (None, Some(principal)) if is(principal, CORE) => Role::Core,
        (None, Some(Principal::Direct)) => Role::Local,
        _ => Role::Nobody,
    }
}

pub fn reserved(module: &str) -> Principal {
    Principal::Reserved { module_id: module.to_owned() }
}

fn name(principal: &Principal) -> String {
    match principal {
        Principal::Reserved { module_id } => format!("reserved:{module_id}"),
        Principal::Direct => "direct".to_owned(),
        _ => "unverified".to_owned(),
    }
}

#[test]
fn a_role_comes_from_the_principal_or_from_a_scope_that_core_owns() {
    use subc_protocol::scope::{ScopeAttributes, ScopeKind, ScopeStamp};
    let bind = |principal| {
        let target = RouteTarget::ManagementSurface { module_id: "basal".into() };
        let identity = subc_protocol::BindIdentity::new(OPERATOR, OPERATOR);
        RouteBindRequest::new(subc_client_rs::RouteHandle::detached(1, 1), target, identity)
            .with_principal(principal)
    };
    let scoped = |owner, is_authorized| {
        let scope = ScopeStamp::new(reserved(owner), "s", 1, ScopeKind::Head)
            .with_attributes(ScopeAttributes::new().with_agent_id(Some("alf".into())));
        bind(reserved(OPERATOR)).with_scope(scope.with_owner_authorized(is_authorized))
    };
    for (bind, expected) in [
        (bind(reserved(OPERATOR)), Role::Operator),
        (bind(reserved(CORE)), Role::Core),
        (bind(Principal::Direct), Role::Local),
        (bind(reserved("other")), Role::Nobody),
        (scoped(CORE, true), Role::Agent("alf".into())),
        (scoped(CORE, true).with_call_mode(CallMode::Flow), Role::Nobody),
        (scoped(CORE, false), Role::Nobody),
        (scoped("other", true), Role::Nobody),
    ] {
        assert_eq!(role(&bind), expected);
    }
}

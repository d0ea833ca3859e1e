//! The stand-in for prefrontal-core.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{CORE, ENVELOPE, Seen, World, fields, refusal};
use crate::text;

pub const AGENT: &str = "agent_47120287c700722b";
pub const AGENT_NAME: &str = "ALF";

fn code_hash(parts: [&str; 2]) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(b"basal-code-hash-v1\0");
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_string()
}

impl World {
    pub(super) async fn as_core(&self, request: &Seen) -> Result<Value> {
        let Seen { op, params, stamp, .. } = request;
        ensure!(
            stamp["scope"].is_null() && stamp["session"] == "basal:flows",
            "not basal's own route"
        );
        if op.starts_with("sink.") || op == "agent.facts" || op == "board.read" {
            return self.as_sink(request);
        }
        let (names, result) = match &**op {
            "agent.list" if params["cursor"].is_null() => {
                ("", json!({"agents": [], "next_cursor": "2"}))
            }
            "agent.list" => {
                ("cursor", json!({"agents": [{"agent_id": AGENT, "name": AGENT_NAME}]}))
            }
            "flow.install_request" => return self.raise_install(request),
            "flow.install_status" => ("flow_id version", self.install_status(params).await?),
            "flow.owner_notice" => (
                "notice_id flow_id version kind consecutive_failures error_kind phase failing_since_ms run_id at_ms",
                json!({"accepted": true}),
            ),
            "codemode.run_scope.open" => {
                let name = text(&params["run_id"]);
                self.scope(name, json!({"agent_id": params["agent_id"], "run_id": name})).await?;
                let catalog = ["order", "touch", "price"]
                    .map(|op| json!({"tool": format!("shop_{op}"), "module": "shop", "op": op}));
                (
                    "agent_id invoking_scope run_id expires_at_ms",
                    json!({"scope": {"ref": name, "epoch": 1}, "catalog": catalog}),
                )
            }
            "codemode.run_scope.close" => {
                self.scope(text(&params["run_id"]), Value::Null).await?;
                ("run_id epoch", json!({"closed": true, "already_closed": false}))
            }
            _ => bail!("no such op"),
        };
        fields(params, names)?;
        self.record(request, None).map(|_| result)
    }

    fn raise_install(&self, request: &Seen) -> Result<Value> {
        let (card, about) = (&request.params, &request.params["flow_install"]);
        fields(card, &format!("{ENVELOPE} args_digest dedup_key facts preview flow_install"))?;
        let names =
            "flow_id version code_hash script manifest_json author warnings dry_run_summary";
        fields(about, &format!("{names} token_usage placement?"))?;
        fields(&about["token_usage"], "window fresh_input cache_write output cache_read")?;
        let hash = code_hash([text(&about["script"]), text(&about["manifest_json"])]);
        ensure!(about["code_hash"] == hash && card["args_digest"] == hash, "the wrong hash");
        let (id, version) = (text(&about["flow_id"]), &about["version"]);
        if self.state().installs.get(id).is_none_or(|it| it["version"] != *version) {
            let install = json!({"state": "pending", "code_hash": hash, "version": version});
            self.state().installs.insert(id.to_owned(), install);
            self.record(request, None)?;
        }
        Ok(json!({"outcome": "card_raised", "flow_id": id, "version": version, "attempt": 1}))
    }

    /// An instance stands as its package does.
    fn install(&self, flow_id: &Value, version: &Value) -> Option<Value> {
        let id = text(flow_id);
        let package = id.rsplit_once('_').map_or(id, |(package, _)| package);
        self.state().installs.get(package).filter(|it| it["version"] == *version).cloned()
    }

    async fn install_status(&self, params: &Value) -> Result<Value> {
        let Some(install) = self.install(&params["flow_id"], &params["version"]) else {
            let is_replaced = self
                .state()
                .installs
                .get(text(&params["flow_id"]))
                .is_some_and(|it| it["state"] == "active");
            return Ok(json!({"state": if is_replaced { "revoked" } else { "unknown" }}));
        };
        let mut status = json!({"state": install["state"], "code_hash": install["code_hash"]});
        if install["state"] == "active" {
            let name = format!("flow-{}", text(&params["flow_id"]));
            self.scope(&name, json!({"agent_id": AGENT, "flow_id": params["flow_id"]})).await?;
            status["scope"] =
                json!({"owner": {"kind": "reserved", "module_id": CORE}, "ref": name, "epoch": 1});
        }
        Ok(status)
    }

    fn as_sink(&self, request: &Seen) -> Result<Value> {
        let params = &request.params;
        let (names, key, mut result) = match &*request.op {
            "sink.digest" => (
                "flow_id flow_version run_id call_position agent action due_at created_at item claim",
                "run_id call_position",
                json!({"disposition": "stored", "fire_id": "f"}),
            ),
            "sink.status" => (
                "flow_id flow_version agent text ttl_ms revision",
                "flow_id agent revision",
                json!({"disposition": "published"}),
            ),
            "agent.facts" => (
                "flow_id flow_version agent fields include max_age_ms",
                "",
                json!({"agent_id": params["agent"]}),
            ),
            "board.read" => {
                ("stamp limit? cursor?", "", json!({"boards": [{"agent_id": AGENT, "board": {}}]}))
            }
            "sink.wait_resolve" => {
                ("stamp receipt_key outcome note?", "receipt_key", json!({"resolved": 1}))
            }
            "sink.notice.send" => {
                ("stamp clientId key severity title body?", "clientId", json!({"outcome": "sent"}))
            }
            "sink.notice.resolve" => {
                ("stamp clientId key resolution?", "clientId", json!({"state": "resolved"}))
            }
            "sink.room.post" => {
                ("stamp receipt_key room_id text mentions", "receipt_key", json!({"seq": 1}))
            }
            _ => bail!("no such sink"),
        };
        fields(params, names)?;
        let from = params.get("stamp").unwrap_or(params);
        let install = self.install(&from["flow_id"], &from["flow_version"]).unwrap_or_default();
        ensure!(
            from.get("code_hash").is_none_or(|it| *it == install["code_hash"]),
            "the wrong hash"
        );
        if install["state"] != "active" {
            return Ok(refusal("sink_flow_not_installed"));
        }
        let key =
            (!key.is_empty()).then(|| key.split(' ').map(|it| params[it].to_string()).collect());
        result["replayed"] = self.record(request, key)?.1.into();
        Ok(result)
    }
}

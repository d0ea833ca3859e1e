//! The stand-ins for consent, routing, broca and ckbus, with a shop that has ops and a till that has events.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{ENVELOPE, Seen, World, fields, refusal};
use crate::fleet::{ACCOUNT, STREAM};
use crate::{list, now_ms, text};

const INBOX: &str = "_INBOX_basal";
/// Short, so that basal has to renew it.
const CREDENTIAL_SECONDS: u64 = 10;

impl World {
    pub(super) async fn as_other(&self, module: &str, request: &Seen) -> Result<Value> {
        let Seen { op, params, stamp, .. } = request;
        let wants_scope = ["shop", "till", "broca"].contains(&module);
        ensure!(stamp["scope"].is_object() == wants_scope, "under the wrong scope: {stamp}");
        let (names, result) = match (module, &**op) {
            ("cingulate", _) => return self.as_consent(request),
            ("shop", "order" | "touch") => return self.order(request).await,
            ("shop", "price") => ("item?", json!({"price": 7})),
            ("shop", "stock") => ("", json!({"left": 3})),
            ("till", "events_get") => ("event_key event_name version", self.event(request)),
            ("prefrontal-routing", "route.select") => (
                "targetAgent requirements excludeRouteKeys sendID taskId substrate",
                // Another answer each time, so that a second choice shows in the bytes of the send.
                json!({"decisionID": "d", "runner": {"provider": "p", "model": now_ms().to_string()}}),
            ),
            ("prefrontal-routing", "route.set_decision_outcome") => {
                ("decisionID outcome", json!({"ok": true}))
            }
            ("broca", "session.send") => {
                let names =
                    "prompt system send_id model tools tool_choice generation stop_when cache";
                fields(params, &format!("{names} work_class append_episode"))?;
                return Ok(match self.record(request, Some(params["send_id"].to_string()))? {
                    (_, false) => json!({"state": "pending", "submission_id": "s"}),
                    (number, true) => json!({"state": "active", "run_id": number.to_string()}),
                });
            }
            ("broca", "run.result") => {
                let sent =
                    self.state().seen[text(&params["run_id"]).parse::<usize>()?].params.clone();
                let said = if sent["system"].is_null() { "Thank you" } else { r#"{"label": "b"}"# };
                ("run_id", json!({"state": "completed", "final_message": {"text": said}}))
            }
            ("broca", "run.status") => {
                let usage =
                    json!({"input_tokens": 5, "cached_input_tokens": 2, "output_tokens": 3});
                ("run_id", json!({"state": "completed", "usage": usage}))
            }
            ("ckbus", "ckbus.credential") => ("", self.credential()?),
            ("ckbus", "ckbus.credential_renew") => ("credential_public", self.credential()?),
            ("ckbus", "ckbus.nonce_sign") => {
                let signature =
                    self.bus_user.sign(&BASE64_STANDARD.decode(text(&params["nonce_b64"]))?)?;
                (
                    "credential_public nonce_b64",
                    json!({"signature_b64": BASE64_STANDARD.encode(signature)}),
                )
            }
            _ => bail!("no such op"),
        };
        fields(params, names)?;
        self.record(request, None).map(|_| result)
    }

    /// `order` honours no key, so a repeat shows.
    async fn order(&self, request: &Seen) -> Result<Value> {
        let body: Value = serde_json::from_str(&request.bytes)?;
        self.record(request, (request.op == "touch").then(|| body["call_key"].to_string()))?;
        if let Some(path) = request.params["marker"].as_str() {
            std::fs::write(path, "")?;
        }
        tokio::time::sleep(Duration::from_millis(request.params["takes_ms"].as_u64().unwrap_or(0)))
            .await;
        Ok(json!({"ordered": true}))
    }

    fn event(&self, Seen { params, stamp, .. }: &Seen) -> Value {
        let reader = stamp["scope"]["attributes"]["flow_id"].as_str();
        match self.state().events.get(text(&params["event_key"])) {
            Some((body, hidden_from)) if hidden_from.as_deref() != reader => json!({
                "body": body, "digest": format!("{:x}", Sha256::digest(body)),
                "event_key": params["event_key"], "event_name": params["event_name"],
            }),
            _ => refusal("event_not_visible"),
        }
    }

    /// It lets basal read its own consumer, and nothing else.
    fn credential(&self) -> Result<Value> {
        let exp = now_ms() / 1_000 + CREDENTIAL_SECONDS;
        let subjects = ["API.CONSUMER.INFO", "API.CONSUMER.MSG.NEXT"]
            .map(|it| format!("$JS.{it}.{STREAM}.m_basal"));
        let allowed =
            [json!([subjects[0], subjects[1], "$JS.ACK.>"]), json!([format!("{INBOX}.>")])];
        Ok(json!({
            "jwt": self.keys.user(&self.bus_user, Some(exp), allowed)?, "exp": exp, "acct": ACCOUNT,
            "server_url": self.bus_url, "inbox_prefix": INBOX,
            "credential_public": self.bus_user.public_key(),
        }))
    }

    /// A card's id is its `dedup_key`.
    fn as_consent(&self, request: &Seen) -> Result<Value> {
        let params = &request.params;
        match &*request.op {
            "consent.request" => {
                fields(params, &format!("{ENVELOPE} scope dedup_key? flow_decision"))?;
                let names = "flow_id decision version run_id run_admitted_at_ms step? call_key op";
                fields(&params["flow_decision"], &format!("{names} attempts unknown_reason"))?;
                let options = list(&params["options"]);
                let declines: Vec<_> =
                    options.iter().filter(|it| it["effect"] == "decline").collect();
                ensure!(
                    (2..=4).contains(&options.len()) && declines.len() == 1,
                    "the wrong options"
                );
                ensure!(declines[0]["id"] == params["default"], "the wrong default");
                self.record(request, Some(params["dedup_key"].to_string()))?;
                Ok(json!({"elicitation_id": params["dedup_key"]}))
            }
            "consent.answers" => {
                fields(params, "since")?;
                let answers = &self.state().answers;
                let since = params["since"].as_u64().unwrap_or(0) as usize;
                Ok(json!({"records": answers[since..], "cursor": answers.len()}))
            }
            "consent.ack" => fields(params, "cursor")
                .and(self.record(request, None))
                .map(|_| json!({"ok": true})),
            "consent.withdraw" => {
                fields(params, "elicitation_id").map(|()| json!({"state": "withdrawn"}))
            }
            _ => bail!("no such op"),
        }
    }
}

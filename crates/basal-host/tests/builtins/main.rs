//! The built-ins, from a manifest and a call's arguments through to the reply.
#![cfg(unix)]

mod address;
mod fetch;
mod files;
mod git;

use std::path::PathBuf;

use basal_core::Json;
use basal_core::calls::{Action, Dispatch, Grants, authorize};
use basal_core::manifest::Manifest;
use basal_core::reply::{Conclusion, Try, conclude};
use basal_host::{Builtins, Network, Protected, SystemNetwork, resolve_root};
use serde_json::{Value, json};
use tempfile::TempDir;

/// In January 2027.
const NOW: i64 = 1_800_000_000_000;

/// A flow installed in a temporary folder, whose `home` is basal's.
struct Flow<N = SystemNetwork> {
    folder: TempDir,
    grants: Grants,
    host: Builtins<N>,
}

impl Flow {
    fn new(fields: Value) -> Flow {
        Flow::on(SystemNetwork, &[], fields)
    }
}

impl<N: Network> Flow<N> {
    fn on(network: N, listeners: &[&str], fields: Value) -> Flow<N> {
        let folder = TempDir::new().unwrap();
        let mut manifest =
            json!({"id": "a", "version": 1, "purpose": "p", "trigger": {"manual": {}}});
        manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let manifest = Manifest::parse(&manifest.to_string()).unwrap();
        let binding = manifest.bind(folder.path().to_str(), resolve_root).unwrap();
        let protected = Protected {
            paths: vec![folder.path().join("home")],
            listeners: listeners.iter().map(|listener| listener.parse().unwrap()).collect(),
        };
        let host = Builtins::with_network(protected, network);
        Flow { folder, grants: Grants { manifest, binding }, host }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn dispatch(&self, op: &str, args: Value) -> Dispatch {
        let Action::Remote(remote) = authorize(&self.grants, op, &Json::of(&args)).unwrap() else {
            panic!("{op} is local");
        };
        let (request, class, timeout_ms) = (remote.request, remote.class, remote.timeout_ms);
        Dispatch {
            request,
            class,
            key: "key/1".to_owned(),
            staged: false,
            in_doubt: false,
            timeout_ms,
            origin: None,
        }
    }

    async fn call(&self, op: &str, args: Value) -> Value {
        self.perform(self.dispatch(op, args)).await
    }

    async fn perform(&self, dispatch: Dispatch) -> Value {
        let reply = sendable(self.host.perform(dispatch.clone())).await;
        let (request, class) = (&dispatch.request, dispatch.class);
        brief(conclude(reply, Try { request, class, may_have_begun: false, at: NOW }))
    }
}

fn sendable<T: Send>(future: T) -> T {
    future
}

/// A result as itself, and anything else as a few words.
fn brief(conclusion: Conclusion) -> Value {
    match conclusion {
        Conclusion::Final(Ok(result)) => result.read().unwrap(),
        Conclusion::Final(Err(failure)) | Conclusion::Refused(failure) => failure.code.into(),
        Conclusion::Staged => "staged".into(),
        Conclusion::Busy { retry_after_ms, .. } => format!("busy {retry_after_ms:?}").into(),
        Conclusion::InProgress { .. } => "in progress".into(),
        Conclusion::NeverSent(failure) => format!("never sent: {}", failure.code).into(),
        Conclusion::Unknown(failure) | Conclusion::Unknowable(failure) => {
            format!("unknown: {}", failure.code).into()
        }
    }
}

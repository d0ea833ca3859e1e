//! Real `nats-server`s on loopback, and the keys of one that wants a signed login.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::*;
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::{Running, now_ms, until};

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub struct Broker {
    folder: PathBuf,
    port: u16,
    running: Option<Running>,
}

impl Broker {
    /// `more` is added to its config.
    pub async fn start(folder: &Path, more: &str) -> Result<Broker> {
        let port = free_port()?;
        fs::create_dir_all(folder)?;
        let config = format!(
            "listen: 127.0.0.1:{port}\njetstream {{ store_dir: {} }}\n{more}",
            json!(folder)
        );
        fs::write(folder.join("nats.conf"), config)?;
        let mut broker = Broker { folder: folder.to_owned(), port, running: None };
        broker.restart().await.map(|()| broker)
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        self.running = None;
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(self.folder.join("log"))?;
        let mut server = Command::new("nats-server");
        server.arg("-c").arg(self.folder.join("nats.conf")).stderr(log);
        self.running = Some(Running(server.spawn().context("cannot run nats-server")?));
        let is_up = async || Ok(TcpStream::connect(("127.0.0.1", self.port)).ok().map(drop));
        until("nats-server", is_up).await
    }
}

/// An operator and its accounts.
pub struct Keys {
    operator: KeyPair,
    system: KeyPair,
    account: KeyPair,
}

impl Keys {
    pub fn new() -> Keys {
        let [system, account] = [(); 2].map(|()| KeyPair::new_account());
        Keys { operator: KeyPair::new_operator(), system, account }
    }

    pub fn config(&self) -> Result<String> {
        let Keys { operator, system, account } = self;
        let mut limits =
            json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true});
        let system_jwt = jwt(operator, system, None, json!({"type": "account", "limits": limits}))?;
        for limit in ["mem_storage", "disk_storage", "streams", "consumer"] {
            limits[limit] = (-1).into();
        }
        let account_jwt =
            jwt(operator, account, None, json!({"type": "account", "limits": limits}))?;
        let (system, account) = (system.public_key(), account.public_key());
        Ok(format!(
            "operator: {}\nsystem_account: {system}\nresolver: MEMORY\n\
             resolver_preload {{\n{system}: {system_jwt}\n{account}: {account_jwt}\n}}\n",
            jwt(operator, operator, None, json!({"type": "operator"}))?
        ))
    }

    /// A user who may publish and subscribe to these subjects alone, until `exp` in Unix seconds.
    pub fn user(
        &self,
        user: &KeyPair,
        exp: Option<u64>,
        [publish, subscribe]: [Value; 2],
    ) -> Result<String> {
        let about = json!({
            "type": "user", "subs": -1, "data": -1, "payload": -1,
            "pub": {"allow": publish}, "sub": {"allow": subscribe},
        });
        jwt(&self.account, user, exp, about)
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, exp: Option<u64>, mut about: Value) -> Result<String> {
    about["version"] = 2.into();
    let claims = json!({
        "iat": now_ms() / 1_000, "exp": exp, "iss": issuer.public_key(), "sub": subject.public_key(),
        "nats": about,
    });
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes())?)))
}

//! Signing in. A link is a file in the home, so only the operator can make one.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Mutex;

use basal_core::{Failure, tagged_hash};
use jiff::Timestamp;

use crate::home::Home;
use crate::real::random_hex;
use crate::{io_failure, private};

const LINKS: &str = "sign-ins";
const URL: &str = "serve.url";
const LINK_SECONDS: i64 = 300;
pub const SESSION_SECONDS: i64 = 12 * 3_600;

pub fn sign_in_link(home: &Home) -> Result<String, Failure> {
    let is_serving = home.is_claimed().map_err(io_failure("look for the daemon"))?;
    let url = fs::read_to_string(home.path().join(URL)).ok().filter(|_| is_serving);
    let url = url.ok_or_else(|| {
        Failure::new("not_serving", "the console is the daemon's; start `ck-basal serve` first")
    })?;
    let (code, until) = (random_hex(), Timestamp::now().as_second() + LINK_SECONDS);
    private::write(&home.path().join(LINKS), &hash(&code), &until.to_string())
        .map_err(io_failure("store the link"))?;
    Ok(format!("{url}/console?code={code}"))
}

/// A browser sends a cookie to every port of a host, and so to any other local server that the
/// operator visits. So a session's pages lie under a secret path, and its cookie is for that alone.
#[derive(Clone)]
pub struct Session {
    pub path: String,
    pub cookie: String,
    /// Each form carries it.
    pub token: String,
    until: i64,
}

pub struct Sessions {
    links: PathBuf,
    /// By the hash of path and cookie, so that the time of a lookup tells nothing.
    open: Mutex<BTreeMap<String, Session>>,
}

impl Sessions {
    /// No link or session outlives its daemon.
    pub fn new(home: &Home, mut address: SocketAddr) -> Result<Sessions, Failure> {
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                std::net::Ipv6Addr::LOCALHOST.into()
            });
        }
        let links = home.path().join(LINKS);
        let _ = fs::remove_dir_all(&links);
        fs::write(home.path().join(URL), format!("http://{address}"))
            .map_err(io_failure(format!("write {URL}")))?;
        Ok(Sessions { links, open: Mutex::default() })
    }

    pub fn sign_in(&self, code: &str) -> Option<Session> {
        let (link, now) = (self.links.join(hash(code)), Timestamp::now().as_second());
        let until: i64 = fs::read_to_string(&link).ok()?.parse().ok()?;
        fs::remove_file(link).ok().filter(|()| now <= until)?;
        let session = Session {
            path: random_hex(),
            cookie: random_hex(),
            token: random_hex(),
            until: now + SESSION_SECONDS,
        };
        let mut open = self.open.lock().ok()?;
        open.retain(|_, it| now <= it.until);
        open.insert(key(&session.path, &session.cookie), session.clone());
        Some(session)
    }

    pub fn find(&self, path: &str, cookie: &str) -> Option<Session> {
        let session = self.open.lock().ok()?.get(&key(path, cookie)).cloned();
        session.filter(|it| Timestamp::now().as_second() <= it.until)
    }

    pub fn sign_out(&self, session: &Session) {
        self.open
            .lock()
            .iter_mut()
            .for_each(|open| drop(open.remove(&key(&session.path, &session.cookie))));
    }
}

fn key(path: &str, cookie: &str) -> String {
    tagged_hash("basal-session-v1", &[path, cookie])
}

fn hash(code: &str) -> String {
    tagged_hash("basal-sign-in-v1", &[code])
}

//! Bearer tokens. The operator's is in a file for the operator to read. Each of the others is known
//! only by its hash, which names a file, so checking one needs no store and deleting one is instant.

use std::path::PathBuf;
use std::{fs, io};

use basal_core::text::excerpt;
use basal_core::{Failure, Json, tagged_hash};
use basal_runtime::ops::Caller;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::home::Home;
use crate::real::random_hex;
use crate::{io_failure, private};

const OPERATOR: &str = "operator.token";
const FOLDER: &str = "tokens";
const ID_DIGITS: usize = 12;
const MIN_OPERATOR_BYTES: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bearer {
    Agent(String),
    /// May emit this module's events, and nothing else.
    Publisher(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Issued {
    /// The start of its hash.
    pub id: String,
    #[serde(flatten)]
    pub bearer: Bearer,
    pub created_at: i64,
}

/// Tells whose a token is.
pub struct Tokens {
    operator: String,
    folder: PathBuf,
}

impl Tokens {
    /// Issues the operator's token if there is none.
    pub fn open(home: &Home) -> Result<Tokens, Failure> {
        let path = home.path().join(OPERATOR);
        let operator = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => issue_operator(home)?,
            read => read.map_err(io_failure(format!("read {}", path.display())))?.trim().to_owned(),
        };
        if operator.len() < MIN_OPERATOR_BYTES {
            let message = format!("{} is too short; delete it to get a new one", path.display());
            return Err(Failure::new("invalid_config", message));
        }
        Ok(Tokens { operator, folder: home.path().join(FOLDER) })
    }

    pub fn caller(&self, token: &str) -> Option<Caller> {
        if token.as_bytes().ct_eq(self.operator.as_bytes()).into() {
            return Some(Caller::Operator);
        }
        // The time that this takes can tell only of hashes, which lead back to no token.
        let issued = fs::read(self.folder.join(hash(token))).ok()?;
        Some(match serde_json::from_slice::<Issued>(&issued).ok()?.bearer {
            Bearer::Agent(name) => Caller::Agent(name),
            Bearer::Publisher(module) => Caller::Publisher(module),
        })
    }
}

/// Gives the token, which nothing can show again.
pub fn create(home: &Home, bearer: Bearer) -> Result<(String, Issued), Failure> {
    let token = fresh();
    let name = hash(&token);
    let created_at = jiff::Timestamp::now().as_millisecond();
    let issued = Issued { id: name[..ID_DIGITS].to_owned(), bearer, created_at };
    private::write(&home.path().join(FOLDER), &name, Json::of(&issued).text())
        .map_err(io_failure("store the token"))?;
    Ok((token, issued))
}

pub fn list(home: &Home) -> Result<Vec<Issued>, Failure> {
    let folder = home.path().join(FOLDER);
    let read = |name| Ok(serde_json::from_slice(&fs::read(folder.join(name))?)?);
    let all = private::names(&folder).and_then(|names| names.into_iter().map(read).collect());
    let mut all: Vec<Issued> = all.map_err(io_failure(format!("read {}", folder.display())))?;
    all.sort_by_key(|issued| issued.created_at);
    Ok(all)
}

pub fn delete(home: &Home, id: &str) -> Result<(), Failure> {
    if delete_where(home, |name| name.get(..ID_DIGITS) == Some(id))? == 0 {
        let message = format!("there is no token `{}`; see `ck-basal token list`", excerpt(id));
        return Err(Failure::new("not_found", message));
    }
    Ok(())
}

/// No token from before works after this.
pub fn reissue(home: &Home) -> Result<(), Failure> {
    delete_where(home, |_| true)?;
    issue_operator(home).map(drop)
}

fn delete_where(home: &Home, chosen: impl Fn(&str) -> bool) -> Result<usize, Failure> {
    let folder = home.path().join(FOLDER);
    let mut names = private::names(&folder).map_err(io_failure("list the tokens"))?;
    names.retain(|name| chosen(name));
    for name in &names {
        private::remove(&folder, name).map_err(io_failure("delete a token"))?;
    }
    Ok(names.len())
}

fn issue_operator(home: &Home) -> Result<String, Failure> {
    let token = fresh();
    private::write(home.path(), OPERATOR, &token)
        .map_err(io_failure(format!("write {OPERATOR}")))?;
    Ok(token)
}

/// The prefix lets a scanner for leaked credentials know one.
fn fresh() -> String {
    format!("basal_{}{}", random_hex(), random_hex())
}

fn hash(token: &str) -> String {
    tagged_hash("basal-token-v1", &[token])
}

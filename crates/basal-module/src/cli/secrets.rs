//! The verbs that set, list and delete secrets. None of them shows a value.

use std::io::{self, IsTerminal, Read};

use basal_core::manifest::{SECRET_NAME_RULE, is_secret_name};
use basal_core::{Failure, Json};
use basal_host::{Placement, Secret, Secrets};
use serde_json::json;

use super::{Report, say, show};
use crate::home::Home;
use crate::os::Unseen;
use crate::{io_failure, private};

#[derive(Debug, clap::Subcommand)]
pub enum Verb {
    /// Store a secret, read from stdin
    Set {
        #[arg(value_parser = name)]
        name: String,
        /// Where it goes in a request: bearer, header:NAME or url
        #[arg(long = "as", value_name = "PLACE", default_value = "bearer")]
        placement: Placement,
    },
    /// List the secrets, without their values
    List,
    /// Delete a secret
    Delete {
        #[arg(value_parser = name)]
        name: String,
    },
}

fn name(argument: &str) -> Result<String, String> {
    is_secret_name(argument).then(|| argument.to_owned()).ok_or(format!("give {SECRET_NAME_RULE}"))
}

pub async fn perform(home: &Home, verb: Verb) -> Result<Report, Failure> {
    let secrets = Secrets::of_home(home.path());
    match verb {
        Verb::Set { name, placement } => {
            let value = read_value().await?;
            let secret = Secret::new(placement, value.trim_start_matches('\u{feff}').trim())?;
            private::write(secrets.folder(), &name, Json::of(&secret).text())
                .map_err(io_failure("store the secret"))?;
            let text = format!("The secret {name} is set, as {}.", secret.placement);
            Ok(Report::new(&json!({"name": name, "as": secret.placement}), text))
        }
        Verb::List => {
            let names = private::names(secrets.folder()).map_err(io_failure("list the secrets"))?;
            let row = |name: String| Ok([name.clone(), secrets.get(&name)?.placement.to_string()]);
            let rows = names.into_iter().map(row).collect::<Result<Vec<_>, Failure>>()?;
            let all: Vec<_> =
                rows.iter().map(|[name, how]| json!({"name": name, "as": how})).collect();
            let if_empty = "No secrets. `ck-basal secret set NAME` reads one from stdin.";
            Ok(Report::new(&all, show::table(["NAME", "AS"], rows, if_empty)))
        }
        Verb::Delete { name } => {
            private::remove(secrets.folder(), &name).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    Failure::new("not_found", format!("there is no secret `{name}`"))
                }
                _ => io_failure("delete the secret")(error),
            })?;
            Ok(Report::new(&json!({ "name": name }), format!("The secret {name} is deleted.")))
        }
    }
}

/// One unseen line from a terminal, and everything from a pipe.
async fn read_value() -> Result<String, Failure> {
    let typed = io::stdin().is_terminal();
    let _unseen = typed.then(Unseen::begin).transpose().map_err(io_failure("hide the secret"))?;
    if typed {
        say("Type the secret, then Enter. It is not shown.");
    }
    let read = move || {
        let mut value = String::new();
        match typed {
            true => io::stdin().read_line(&mut value)?,
            false => io::stdin().take(2 * Secret::MAX_BYTES as u64).read_to_string(&mut value)?,
        };
        Ok(value)
    };
    let value = tokio::task::spawn_blocking(read).await.unwrap_or_else(|panic| Err(panic.into()));
    value.map_err(io_failure("read the secret from stdin"))
}

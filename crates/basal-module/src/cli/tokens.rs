//! The verbs that make, list and delete tokens for the HTTP API.

use basal_core::Failure;
use serde_json::json;

use super::{Report, say, show};
use crate::config::Name;
use crate::home::Home;
use crate::tokens::{self, Bearer, Issued};

#[derive(Debug, clap::Subcommand)]
pub enum Verb {
    /// Make a token and print it, this once
    #[command(group = clap::ArgGroup::new("bearer").required(true))]
    Create {
        /// It acts as this agent
        #[arg(long, value_name = "NAME", value_parser = name, group = "bearer")]
        agent: Option<String>,
        /// It may emit this module's events, and nothing else
        #[arg(long, value_name = "MODULE", value_parser = name, group = "bearer")]
        publisher: Option<String>,
    },
    /// List the tokens, without their values
    List,
    /// Make a token stop working, at once
    Delete { id: String },
}

pub fn name(argument: &str) -> Result<String, &'static str> {
    Ok(Name::try_from(argument.to_owned())?.0)
}

pub fn perform(home: &Home, verb: Verb) -> Result<Report, Failure> {
    match verb {
        Verb::Create { agent, publisher } => {
            let bearer = agent.map(Bearer::Agent).or(publisher.map(Bearer::Publisher));
            let (token, issued) = tokens::create(home, bearer.expect("clap requires one"))?;
            say(format!("Token {} is for {}. It is shown only now.", issued.id, whose(&issued)));
            let mut shown = json!(issued);
            shown["token"] = token.as_str().into();
            Ok(Report::new(&shown, token))
        }
        Verb::List => {
            let all = tokens::list(home)?;
            let rows = all.iter().map(|it| [it.id.clone(), whose(it), show::time(it.created_at)]);
            let if_empty = "No tokens. `ck-basal token create --agent NAME` makes one.";
            Ok(Report::new(&all, show::table(["ID", "FOR", "CREATED"], rows.collect(), if_empty)))
        }
        Verb::Delete { id } => {
            tokens::delete(home, &id)?;
            Ok(Report::new(&json!({ "id": id }), format!("Token {id} is deleted.")))
        }
    }
}

fn whose(issued: &Issued) -> String {
    match &issued.bearer {
        Bearer::Agent(name) => format!("agent {name}"),
        Bearer::Publisher(module) => format!("publisher {module}"),
    }
}

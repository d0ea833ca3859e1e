//! A version as someone reads it: its grants in words, its files, and where the two disagree.

use basal_core::calls::lint::{self, Token};
use basal_core::card::{Approval, Warning};
use basal_core::manifest::Manifest;
use basal_core::text::{place, without_mark};
use basal_core::{Card, Failure, Subject};
use basal_proto::library_file;
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, cards};
use crate::desk::Desk;
use crate::scratch::Candidate;
use crate::workers::script_name;

const MANIFEST: &str = "manifest.json";
const MAX_WARNINGS: usize = 100;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReviewParams {
    pub flow_id: String,
    /// The approved version, even if another waits.
    #[serde(default)]
    pub approved: bool,
    /// Exactly what this card asks about.
    pub card_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Review {
    /// Its warnings include those that only a reading of the script gives.
    pub card: Approval,
    /// The script, the libraries, and then the manifest.
    pub files: Vec<File>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    /// As it was written, and so not safe to show as it is.
    pub text: String,
    pub tokens: Vec<Token>,
}

fn find(
    desk: &mut Desk,
    caller: &Caller,
    params: ReviewParams,
) -> Result<(Candidate, Approval), Failure> {
    let row = caller.flow(desk, &params.flow_id)?.row.clone();
    let install = match params.card_id.map(|id| cards::find(desk, &id)).transpose()? {
        None => row.pending.filter(|_| !params.approved).or(row.approved),
        Some(Card { flow, subject: Subject::Approval { install, .. }, .. })
            if flow == row.number =>
        {
            Some(install)
        }
        Some(_) => None,
    };
    let install =
        install.ok_or_else(|| Failure::new("not_found", "the flow has no such version"))?;
    let candidate = Candidate::stored(desk, install)?;
    let card = Approval::new(&candidate.grants, &candidate.code);
    let card = card.replacing(&row, &candidate.grants.manifest, desk.now.wall);
    Ok((candidate, card))
}

pub(super) async fn review(asker: Asker, params: ReviewParams) -> Result<Review, Failure> {
    let (Candidate { code, grants, owner, .. }, mut card) =
        asker.look(|desk, caller| find(desk, caller, params)).await?;
    let libraries = code.libraries.iter().map(|(name, source)| (library_file(name), source));
    let sources = [(script_name(grants.binding.typescript).to_owned(), &code.script)]
        .into_iter()
        .chain(libraries);
    let mut warn = |code: &str, file: &str, text: &str, at, what: String| {
        let (line, column) = place(text, at);
        card.warnings.push(Warning {
            code: code.to_owned(),
            detail: format!("{file}:{line}:{column}: {what}"),
        });
    };

    let (mut files, mut uses) = (Vec::new(), Some(Vec::new()));
    for (name, source) in sources {
        let text = without_mark(source).to_owned();
        let survey = asker.handle.survey(owner.clone(), name.clone(), text.clone()).await;
        // A file that could not be read may use any grant.
        uses.take_if(|_| survey.is_none());
        let survey = survey.unwrap_or_default();
        // A library serves many flows, and this one may not need all of it.
        let own = survey.uses.iter().filter(|_| files.is_empty());
        for (at, why) in own.filter_map(|it| Some((it.at, it.denial(&grants)?))).take(MAX_WARNINGS)
        {
            warn("never_allowed", &name, &text, at, why);
        }
        uses.iter_mut().for_each(|uses| uses.extend(survey.uses.clone()));
        files.push(File { name, text, tokens: survey.tokens });
    }
    let text = without_mark(&code.manifest);
    for (field, why) in uses.iter().flat_map(|uses| lint::unused(&grants.manifest, uses)) {
        warn("unused_grant", MANIFEST, text, Manifest::offset_of(text, &field).unwrap_or(0), why);
    }
    files.push(File { name: MANIFEST.to_owned(), text: text.to_owned(), tokens: Vec::new() });
    Ok(Review { card, files })
}

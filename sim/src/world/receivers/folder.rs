//! A folder that other programs use too.

use std::collections::BTreeSet;

use basal_core::Json;
use basal_core::reply::{Reply, WriteStep};
use serde_json::json;

use super::Response;
use crate::Fault;
use crate::history::{self, Request};
use crate::world::{Strike, World};

/// Both are by the key of the write.
#[derive(Default)]
pub struct Folder {
    staged: BTreeSet<String>,
    /// Renamed into place, and not edited since.
    written: BTreeSet<String>,
}

impl World {
    pub(super) fn use_folder(&mut self, request: Request, strike: Strike) -> Response {
        let (key, fault) = (request.key.clone().unwrap_or_default(), strike.map(|it| it.0));
        let folder = &mut self.receivers.folder;
        match fault {
            Some(Fault::StagedFileLost) => folder.staged.clear(),
            Some(Fault::FileEdited) => folder.written.clear(),
            _ => {}
        }
        match request.method.as_str() {
            "fs.stage" => {
                folder.staged.insert(key);
                Response::new(Reply::Write(WriteStep::Staged), history::Reply::Staged)
            }
            "fs.write" if folder.staged.remove(&key) => {
                folder.written.extend((fault != Some(Fault::FileEdited)).then_some(key));
                self.perform(request);
                Response::done(Reply::Write(WriteStep::Renamed))
            }
            "fs.write" => {
                let target_has_text = folder.written.contains(&key);
                let reply = Reply::Write(WriteStep::NothingToRename { target_has_text });
                if target_has_text { Response::done(reply) } else { Response::in_doubt(reply) }
            }
            _ => {
                Response::done(Reply::Done(Ok(Json::of(&json!({ "text": self.perform(request) })))))
            }
        }
    }
}

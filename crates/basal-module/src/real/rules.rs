//! Keeping agents' rules in step with the config, since the process that holds the store may have
//! started long before the operator denied a tool.

use std::path::PathBuf;

use basal_runtime::Handle;

use crate::config::Config;

#[derive(Clone)]
pub struct RulesFile {
    path: PathBuf,
    /// What the file was like when it was last read, and what was wrong with it.
    seen: Option<(Stamp, Option<String>)>,
}

type Stamp = Option<String>;

impl RulesFile {
    pub fn new(path: PathBuf) -> RulesFile {
        RulesFile { path, seen: None }
    }

    /// Gives a warning while the file has a mistake. The rules from before then stand.
    pub fn refresh(&mut self, handle: &Handle) -> Option<String> {
        let file = self.path.metadata().ok();
        let stamp = file.map(|it| format!("{:?}", crate::os::stamp(&it)));
        if self.seen.as_ref().is_none_or(|(seen, _)| *seen != stamp) {
            let read = Config::read(&self.path).map(|config| handle.set_rules(config.rules()));
            // The cause is for the operator, since it can quote the config.
            let read = read.inspect_err(|failure| tracing::warn!("{failure}"));
            let warning = "basal's config has a mistake, so its earlier rules still apply";
            self.seen = Some((stamp, read.err().map(|_| warning.to_owned())));
        }
        self.seen.as_ref()?.1.clone()
    }
}

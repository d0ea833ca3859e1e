//! The verb `pack`.

use std::io::Write;
use std::path::{Path, PathBuf};

use basal_core::Failure;
use basal_core::text::escape;
use serde_json::{Value, json};

use super::Report;
use crate::config::Config;
use crate::home::Home;
use crate::io_failure;
use crate::packs::pins::{self, PINS};
use crate::packs::{self, Entry, Pack};

#[derive(Debug, clap::Subcommand)]
pub enum Verb {
    /// Check the built-in pack and the config's, and list what they hold
    List,
    /// Write the hash of each of a pack's files into its pins.json
    UpdatePins {
        dir: PathBuf,
        /// Write nothing, and fail if the pins are not current
        #[arg(long)]
        check: bool,
    },
}

pub fn perform(home: &Home, verb: Verb) -> Result<Report, Failure> {
    match verb {
        Verb::List => {
            let packs = Config::load(home)?.packs.all;
            let views: Vec<_> = packs.iter().map(view).collect();
            Ok(Report::new(&views, packs.iter().map(listing).collect()))
        }
        Verb::UpdatePins { dir, check } => update_pins(&dir, check),
    }
}

fn view(Pack { about, path, libraries, entries }: &Pack) -> Value {
    let [templates, flows] = [true, false].map(|is_template| {
        let entries =
            entries.iter().filter(|it| it.folder.manifest.template.is_some() == is_template);
        Vec::from_iter(entries.map(|Entry { id, folder, needs_bounds, .. }| {
            json!({
                "id": id, "version": folder.manifest.version, "code_hash": folder.code_hash(),
                "purpose": folder.manifest.purpose, "needs_bounds": needs_bounds,
            })
        }))
    });
    json!({
        "name": about.name, "version": about.version, "namespace": about.namespace,
        "path": path.as_deref().map(Path::to_string_lossy),
        "flows": flows, "templates": templates, "libraries": libraries,
    })
}

fn listing(Pack { about, path, libraries, entries }: &Pack) -> String {
    let version = about.version.as_str().map_or(about.version.to_string(), Into::into);
    let place = path.as_deref().map_or("built in".into(), Path::to_string_lossy);
    let mut lines = vec![format!("{} {version} ({place})", about.name)];
    for Entry { id, folder, needs_bounds, .. } in entries {
        let verb = if *needs_bounds { "init DIR --from" } else { "install" };
        lines.push(format!("  {id:<24} {}", folder.manifest.purpose));
        lines.push(format!("  {:<24} ck-basal {verb} {id}", ""));
    }
    lines.extend(
        libraries.iter().map(|(name, pin)| format!("  {:<24} {pin}", format!("lib/{name}.js"))),
    );
    lines.iter().map(|line| format!("{}\n", escape(line))).collect()
}

fn update_pins(dir: &Path, check: bool) -> Result<Report, Failure> {
    let unnamed = |flaw: packs::Flaw| {
        flaw.of_pack(&dir.file_name().unwrap_or_default().to_string_lossy(), dir)
    };
    let files = pins::read(dir).map_err(unnamed)?;
    let name = packs::describe(&files).map_err(unnamed)?.name;
    if check {
        pins::check(&files, dir).map_err(|flaw| flaw.of_pack(&name, dir))?;
    }
    let changed = pins::differences(&files, &pins::recorded(&files).unwrap_or_default());
    let mut text: String =
        changed.iter().map(|it| format!("{}: {}\n", escape(&it.file), it.why)).collect();
    if !changed.is_empty() {
        let write = || {
            let mut file = tempfile::Builder::new()
                .prefix(".")
                .make_in(dir, |it| std::fs::File::create_new(it))?;
            writeln!(file, "{:#}", json!(pins::of(&files)))?;
            file.persist(dir.join(PINS)).map(drop).map_err(|it| it.error)
        };
        write().map_err(io_failure(format!("write {}", dir.join(PINS).display())))?;
    }
    text += &format!(
        "The pins of {} are {}.",
        escape(&name),
        if changed.is_empty() { "current" } else { "written" }
    );
    let changed: Vec<_> = changed.iter().map(|it| &it.file).collect();
    Ok(Report::new(&json!({ "name": name, "changed": changed }), text))
}

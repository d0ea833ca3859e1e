//! The verb `init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use basal_core::calls::declarations;
use basal_core::manifest::Manifest;
use basal_core::{Failure, json_file};
use serde_json::{Value, json};

use super::Report;
use super::check::DECLARATIONS;
use crate::config::Config;
use crate::folder::{MANIFEST, library_path};
use crate::home::Home;
use crate::io_failure;
use crate::packs::Entry;

#[derive(Debug, clap::Args)]
pub struct Init {
    /// The folder to write. Its name becomes the flow's id
    dir: PathBuf,
    /// Start from a pack's flow or template; `ck-basal pack list` names them
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// A folder that its paths or repositories must lie under; may be repeated
    #[arg(long, value_name = "DIR", requires = "from")]
    root: Vec<PathBuf>,
    /// A host that its URLs may have; may be repeated
    #[arg(long, requires = "from")]
    host: Vec<String>,
    /// An event that starts it; may be repeated
    #[arg(long, value_name = "MODULE/NAME[@VERSION]", requires = "from", value_parser = event)]
    event: Vec<Value>,
    /// A header of those events, for which each instance gives a pattern; may be repeated
    #[arg(long, value_name = "NAME", requires = "event")]
    header: Vec<String>,
}

const FIRST_FLOW: [(&str, &str); 3] = [
    (MANIFEST, include_str!("../../scaffold/first-flow/manifest.json")),
    ("flow.js", include_str!("../../scaffold/first-flow/flow.js")),
    ("tests/counts.json", include_str!("../../scaffold/first-flow/tests/counts.json")),
];

/// The manifest names no schema itself, since its readers refuse a field that they do not know.
const FOR_EDITORS: [(&str, &str); 3] = [
    ("manifest.schema.json", include_str!("../../scaffold/manifest.schema.json")),
    (".vscode/settings.json", include_str!("../../scaffold/vscode.json")),
    ("jsconfig.json", include_str!("../../scaffold/jsconfig.json")),
];

type Files = Vec<(String, String)>;

fn event(argument: &str) -> Result<Value, &'static str> {
    let rule = "write MODULE/NAME, such as github/push, and after it @2 for version 2";
    let (topic, version) = argument.split_once('@').unwrap_or((argument, "1"));
    let (module, name) = topic.split_once('/').ok_or(rule)?;
    Ok(
        json!({"module": module, "name": name, "version": version.parse::<u32>().map_err(|_| rule)?}),
    )
}

fn invalid(message: impl std::fmt::Display) -> Failure {
    Failure::new("invalid_arguments", message)
}

pub fn init(home: &Home, args: Init) -> Result<Report, Failure> {
    let id = id_of(&args.dir)?;
    let mut files = match &args.from {
        Some(name) => copied(home, name, &id, &args)?,
        None => {
            FIRST_FLOW.map(|(name, text)| (name.to_owned(), text.replace("first-flow", &id))).into()
        }
    };
    // An editor's settings may be there already, and are then the user's.
    let aids = FOR_EDITORS.map(|(name, text)| (name.to_owned(), text.to_owned())).into_iter();
    files.extend(
        aids.chain([(DECLARATIONS.to_owned(), declarations())])
            .filter(|it| !args.dir.join(&it.0).exists()),
    );
    write(&args.dir, &files)?;

    let (dir, names) =
        (args.dir.display(), Vec::from_iter(files.iter().map(|(name, _)| name.as_str())));
    let next = if args.from.is_some() { "install" } else { "test" };
    let word = dir.to_string();
    let word = shlex::try_quote(&word).unwrap_or_default();
    let text =
        format!("Wrote, in {dir}:\n  {}\nNext:\n  ck-basal {next} {word}", names.join("\n  "));
    Ok(Report::new(&json!({ "flow_id": id, "files": names }), text))
}

fn copied(home: &Home, name: &str, id: &str, args: &Init) -> Result<Files, Failure> {
    let packs = Config::load(home)?.packs;
    let unknown =
        || invalid(format!("no pack has `{name}`; `ck-basal pack list` names what they have"));
    let entry = packs.find(name).ok_or_else(unknown)?;
    let params = &entry.folder.params;
    let script = if params.typescript { "flow.ts" } else { "flow.js" };
    let mut files = vec![
        (MANIFEST.to_owned(), bounded(entry, id, args)?),
        (script.to_owned(), params.script.clone()),
    ];
    files
        .extend(params.libraries.iter().map(|(name, source)| (library_path(name), source.clone())));
    Ok(files)
}

/// The folder's name, in the characters that an id may have.
fn id_of(dir: &Path) -> Result<String, Failure> {
    let dir = std::path::absolute(dir).map_err(io_failure("find the folder"))?;
    let name = dir.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words =
        name.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|it| !it.is_empty());
    let id = format!("{:.46}", words.collect::<Vec<_>>().join("-"));
    Ok(if id.is_empty() { "flow".to_owned() } else { id })
}

/// The entry's manifest, with the bounds that were given.
fn bounded(entry: &Entry, id: &str, args: &Init) -> Result<String, Failure> {
    let mut manifest: Value =
        json_file(entry.folder.params.manifest.as_bytes()).map_err(invalid)?;
    (manifest["id"], manifest["version"]) = (id.into(), 1.into());
    let mut events = args.event.clone();
    for header in &args.header {
        let name = header.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        events
            .iter_mut()
            .for_each(|event| event["match"][header] = format!("$params.{name}").into());
        manifest["params"][name] = json!({"type": "string", "max_bytes": 256});
    }
    let roots = args.root.iter().map(|root| {
        let root = if root.starts_with("~") { root.clone() } else { std::path::absolute(root)? };
        Ok(json!(root.to_string_lossy()))
    });
    let roots = roots.collect::<Result<_, _>>().map_err(io_failure("find the root"))?;
    let hosts = args.host.iter().map(|host| json!(host)).collect();
    let bounds: [(_, _, _, Vec<Value>); 3] = [
        ("--root", "params", "under", roots),
        ("--host", "params", "hosts", hosts),
        ("--event", "trigger", "events", events),
    ];
    for (option, section, field, given) in bounds {
        let holders: Vec<_> = match manifest.get_mut(section) {
            Some(Value::Object(params)) if section == "params" => params.values_mut().collect(),
            trigger => trigger.into_iter().collect(),
        };
        let places: Vec<_> = holders.into_iter().filter_map(|it| it.get_mut(field)).collect();
        match (places.is_empty(), given.is_empty()) {
            (true, false) => return Err(invalid(format!("{} takes no {option}", entry.id))),
            (false, true) if entry.needs_bounds => {
                return Err(invalid(format!("{} needs {option}", entry.id)));
            }
            (false, false) => places.into_iter().for_each(|place| *place = given.clone().into()),
            _ => {}
        }
    }
    let text = format!("{manifest:#}\n");
    Manifest::parse(&text)
        .map_err(|error| invalid(format!("`{}`: {}", error.field, error.message)))?;
    Ok(text)
}

/// Replaces nothing.
fn write(dir: &Path, files: &Files) -> Result<(), Failure> {
    let names = files.iter().map(|(name, _)| name.as_str()).chain(["flow.js", "flow.ts"]);
    if let Some(path) = names.map(|name| dir.join(name)).find(|path| path.exists()) {
        return Err(Failure::new(
            "exists",
            format!("{} is there already; choose another folder", path.display()),
        ));
    }
    for (name, text) in files {
        let path = dir.join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().map_err(io_failure(format!("write {}", path.display())))?;
    }
    Ok(())
}

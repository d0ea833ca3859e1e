//! Where a path really leads, and whether a flow may go there.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use basal_core::Failure;
use basal_core::text::excerpt;

/// Starts the name of a write that has not been renamed into place yet.
pub(crate) const STAGED_PREFIX: &str = ".basal-staged-";

/// As many links as Linux follows in one path.
const MAX_LINKS: u32 = 40;

/// The real path of an absolute or `~/` path, which need not exist yet.
pub fn resolve_root(path: &str) -> Result<String, Failure> {
    let path = match path.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()
            .ok_or_else(|| Failure::new("not_found", "there is no home folder for `~/`; set HOME"))?
            .join(rest.trim_start_matches('/')),
        None => PathBuf::from(path),
    };
    if !path.is_absolute() {
        let message = format!("{} is not an absolute path", shown(&path));
        return Err(Failure::new("invalid_arguments", message));
    }
    let real = real_path(&path).map_err(|error| io_failure(&path, error))?;
    real.into_os_string().into_string().map_err(|_| {
        Failure::new("not_utf8", format!("{} leads to a name that is not UTF-8", shown(&path)))
    })
}

/// Like `canonicalize`, but the end of the path may be missing, even behind a link.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    follow(path, &mut 0)
}

fn follow(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    let missing = match path.canonicalize() {
        Err(error) if is_missing(&error) => error,
        other => return other,
    };
    let mut real = follow(path.parent().ok_or(missing)?, links)?;
    let Some(name) = path.file_name() else {
        real.pop();
        return Ok(real);
    };
    let Ok(target) = real.join(name).read_link() else { return Ok(real.join(name)) };
    *links += 1;
    if *links > MAX_LINKS {
        return Err(io::Error::other("too many levels of links"));
    }
    follow(&real.join(target), links)
}

pub(crate) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) fn io_failure(path: &Path, error: io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::NotFound { "not_found" } else { "io_error" };
    Failure::new(code, format!("{}: {error}", shown(path)))
}

pub(crate) fn shown(path: &Path) -> String {
    format!("`{}`", excerpt(&path.to_string_lossy()))
}

pub(crate) struct Guard {
    protected: Vec<PathBuf>,
}

impl Guard {
    pub fn new(paths: Vec<PathBuf>) -> Guard {
        let real = |path: PathBuf| {
            let path = std::path::absolute(&path).unwrap_or(path);
            real_path(&path).unwrap_or(path)
        };
        Guard { protected: paths.into_iter().map(real).collect() }
    }

    /// The real path, if it is within one of the roots and is not protected.
    pub fn admit(&self, path: &Path, roots: &[impl AsRef<Path>]) -> Result<PathBuf, Failure> {
        let real = real_path(path).map_err(|error| io_failure(path, error))?;
        if !roots.iter().any(|root| real.starts_with(root)) {
            let message = format!(
                "{} leads through a link to a place outside every granted root; grant that \
                 place in the manifest",
                shown(path)
            );
            return Err(Failure::new("denied", message));
        }
        self.check(&real)?;
        Ok(real)
    }

    pub fn check(&self, real: &Path) -> Result<(), Failure> {
        let staged = |name: &str| name.to_ascii_lowercase().starts_with(STAGED_PREFIX);
        if self.protected.iter().any(|protected| real.starts_with(protected))
            || real.file_name().is_some_and(|name| staged(&name.to_string_lossy()))
            || is_of_a_process(real)
        {
            let message = format!("{} is protected, and no grant reaches it", shown(real));
            return Err(Failure::new("denied", message));
        }
        Ok(())
    }

    /// The protected paths below `folder`, relative to it.
    pub fn protected_below(&self, folder: &str) -> impl Iterator<Item = &Path> {
        self.protected.iter().filter_map(move |path| path.strip_prefix(folder).ok())
    }
}

/// `/proc/PID` holds a process's memory and environment, the parent's among them.
fn is_of_a_process(real: &Path) -> bool {
    match real.strip_prefix("/proc").ok().and_then(|rest| rest.components().next()) {
        Some(Component::Normal(name)) => name.as_encoded_bytes().iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

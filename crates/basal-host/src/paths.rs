//! Where a path really leads, and whether a flow may go there.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use basal_core::Failure;
use basal_core::text::excerpt;

/// Starts the name of a write that has not been renamed into place yet.
pub(crate) const STAGED_PREFIX: &str = ".basal-staged-";

/// Below these, macOS gives a file a second name that resolves to itself.
const MACOS_ALIASES: [&str; 5] =
    ["/System/Volumes/Data", "/dev/fd", "/.vol", "/.nofollow", "/.resolve"];
/// As many links as Linux follows in one path.
const MAX_LINKS: u32 = 40;

/// The real path of an absolute or `~/` path, which need not exist yet.
pub fn resolve_root(path: &str) -> Result<String, Failure> {
    let path = match path.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()
            .ok_or_else(|| Failure::new("not_found", "there is no home folder for `~/`; set HOME"))?
            .join(rest.trim_start_matches('/')),
        None if path.starts_with('/') => native(path)?,
        None => PathBuf::from(path),
    };
    if !path.is_absolute() {
        let message = format!("{} is not an absolute path", shown(&path));
        return Err(Failure::new("invalid_arguments", message));
    }
    let real = real_path(&path).map_err(|error| io_failure(&path, error))?;
    real.to_str()
        .map(|real| if cfg!(windows) { with_slashes(real) } else { real.into() })
        .ok_or_else(|| {
            Failure::new("not_utf8", format!("{} leads to a name that is not UTF-8", shown(&path)))
        })
}

/// A path as manifests and scripts have it, for this system.
pub(crate) fn native(path: &str) -> Result<PathBuf, Failure> {
    if !cfg!(windows) {
        return Ok(path.into());
    }
    with_backslashes(path).map(PathBuf::from).ok_or_else(|| {
        let rule = "on Windows a path is like /C:/a/b, and no name has `\\` or `:`, or ends in a dot or a space";
        Failure::new("invalid_arguments", format!("`{}`: {rule}", excerpt(path)))
    })
}

fn with_slashes(real: &str) -> String {
    format!("/{}", real.replace('\\', "/").trim_end_matches('/'))
}

/// Nothing for a name that Windows would read as another.
fn with_backslashes(path: &str) -> Option<String> {
    let (drive, rest) = path.strip_prefix('/')?.split_once(':')?;
    let is_plain = |name: &str| !name.contains(['\\', ':']) && !name.ends_with(['.', ' ']);
    let is_drive = drive.len() == 1 && (rest.is_empty() || rest.starts_with('/'));
    (is_drive && rest.split('/').all(is_plain))
        .then(|| format!("{drive}:\\{}", rest.trim_start_matches('/').replace('/', "\\")))
}

pub(crate) fn is_within(real: &Path, roots: &[impl AsRef<str>]) -> bool {
    roots.iter().flat_map(|root| native(root.as_ref())).any(|root| real.starts_with(root))
}

/// Like `canonicalize`, but the end of the path may be missing, even behind a link.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    follow(path, &mut 0)
}

fn follow(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    let missing = match dunce::canonicalize(path) {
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
    pub fn admit(&self, path: &str, roots: &[impl AsRef<str>]) -> Result<PathBuf, Failure> {
        let path = &native(path)?;
        let real = real_path(path).map_err(|error| io_failure(path, error))?;
        if !is_within(&real, roots) {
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
            || cfg!(target_os = "macos") && MACOS_ALIASES.iter().any(|it| real.starts_with(it))
        {
            let message = format!("{} is protected, and no grant reaches it", shown(real));
            return Err(Failure::new("denied", message));
        }
        Ok(())
    }

    /// The protected paths below `folder`, relative to it.
    pub fn protected_below(&self, folder: &Path) -> impl Iterator<Item = &Path> {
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

#[test]
fn a_windows_path_has_slashes_in_a_flow_and_no_name_that_means_another() {
    for (native, written) in [(r"C:\", "/C:"), (r"C:\a b\c.txt", "/C:/a b/c.txt")] {
        assert_eq!(
            (with_slashes(native), with_backslashes(written).unwrap()),
            (written.into(), native.into())
        );
    }
    for path in ["/a/b", "/C:a", r"/C:/a\..\b", "/C:/a:stream", "/C:/.git./x", "/C:/a "] {
        assert_eq!(with_backslashes(path), None, "{path}");
    }
}

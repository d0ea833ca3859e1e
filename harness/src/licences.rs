//! The licences of all that the two programs are built from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::shell::{command, report, stdout};

/// Each lets a binary be passed on with no more than its notice.
const ALLOWED: &[&str] = &[
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];

pub struct Crate {
    /// With its version.
    pub name: String,
    pub licence: String,
    pub folder: PathBuf,
}

/// For any system.
pub fn shipped() -> anyhow::Result<Vec<Crate>> {
    let tree = "cargo tree --locked -p basal-module -e normal --target all --prefix none";
    let tree = stdout(&mut command(tree))?;
    let named = |line: &str| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    let names: BTreeSet<_> = tree.lines().map(named).collect();
    let metadata = report(&mut command("cargo metadata --format-version=1 --locked"), &[])?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let crates = packages.iter().filter(|it| !it["source"].is_null()).map(|package| {
        let text = |field: &str| package[field].as_str().unwrap_or_default();
        Crate {
            name: format!("{} v{}", text("name"), text("version")),
            licence: text("license").to_owned(),
            folder: Path::new(text("manifest_path")).with_file_name(""),
        }
    });
    Ok(crates.filter(|it| names.contains(&it.name)).collect())
}

pub fn refused() -> anyhow::Result<Vec<String>> {
    let refused = shipped()?.into_iter().filter(|it| !is_allowed(&it.licence));
    Ok(refused.map(|it| format!("{}: {}", it.name, it.licence)).collect())
}

fn is_allowed(licence: &str) -> bool {
    let allows =
        |it: &spdx::LicenseReq| it.license.id().is_some_and(|id| ALLOWED.contains(&id.name));
    spdx::Expression::parse_mode(licence, spdx::ParseMode::LAX).is_ok_and(|it| it.evaluate(allows))
}

#[test]
fn one_allowed_choice_is_enough_and_no_licence_is_not() {
    assert!(["MIT/Apache-2.0", "GPL-3.0-only OR MIT"].into_iter().all(is_allowed));
    assert!(!["GPL-3.0-only AND MIT", "MPL-2.0", ""].into_iter().any(is_allowed));
}

//! The pack within the program. It is held to its pins like any other.

use super::pins::Files;

pub const NAME: &str = "basal";

macro_rules! embedded {
    ($($file:literal,)*) => {
        [$(($file.to_owned(), include_bytes!(concat!("../../pack/", $file)).to_vec()),)*]
    };
}

pub fn files() -> Files {
    Files::from(embedded![
        "pack.json",
        "pins.json",
        "lib/watch.js",
        "templates/remind-at/flow.js",
        "templates/remind-at/manifest.json",
        "templates/watch-event/flow.js",
        "templates/watch-event/manifest.json",
        "templates/watch-file/flow.js",
        "templates/watch-file/manifest.json",
        "templates/watch-git/flow.js",
        "templates/watch-git/manifest.json",
        "templates/watch-url/flow.js",
        "templates/watch-url/manifest.json",
    ])
}

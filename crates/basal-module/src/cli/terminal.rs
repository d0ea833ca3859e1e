//! Colour and progress, for a terminal and for nothing else.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARY: Style = AnsiColor::Yellow.on_default().bold();

pub fn has_colour_on_stderr() -> bool {
    AutoStream::choice(&io::stderr()) != ColorChoice::Never
}

pub fn out(style: Style, text: &str) -> String {
    paint(AutoStream::choice(&io::stdout()) != ColorChoice::Never, style, text)
}

pub fn err(style: Style, text: &str) -> String {
    paint(has_colour_on_stderr(), style, text)
}

fn paint(has_colour: bool, style: Style, text: &str) -> String {
    if has_colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

/// Shows that `work` goes on. The spinner has its own thread, since the store may hold this one.
pub async fn during<T>(doing: &str, work: impl Future<Output = T>) -> T {
    let _spinner = io::stderr().is_terminal().then(|| {
        let style =
            ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("it is valid");
        let spinner = ProgressBar::new_spinner().with_style(style).with_message(doing.to_owned());
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner.with_finish(ProgressFinish::AndClear)
    });
    work.await
}

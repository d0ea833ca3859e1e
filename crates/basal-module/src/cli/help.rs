//! The examples in `--help`.

use clap::{Command, CommandFactory};

use super::args::Args;

const EXAMPLES: &str = include_str!("examples.txt");

pub fn command() -> Command {
    let command = Args::command().mut_subcommands(|verb| {
        let is_its = |line: &&str| line.split(' ').nth(1) == Some(verb.get_name());
        let lines: String =
            EXAMPLES.lines().filter(is_its).map(|line| format!("\n  {line}")).collect();
        verb.after_help(format!("Examples:{lines}"))
    });
    let first = "Examples:\n  ck-basal init hello\n  ck-basal test hello\n  ck-basal run hello";
    let exits = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command.after_help(format!("{first}\n\n{exits}"))
}

#[test]
fn every_verb_has_an_example_and_every_example_parses() {
    let mut shown = std::collections::BTreeSet::new();
    for line in EXAMPLES.lines() {
        let line = line.split(" > ").next().unwrap();
        let parts = line.split('\'').enumerate();
        let words =
            parts.flat_map(
                |(at, it)| if at % 2 == 1 { vec![it] } else { it.split_whitespace().collect() },
            );
        let matches =
            command().try_get_matches_from(words).unwrap_or_else(|it| panic!("{line}: {it}"));
        shown.extend(matches.subcommand_name().map(str::to_owned));
    }
    assert_eq!(shown, command().get_subcommands().map(|it| it.get_name().to_owned()).collect());
}

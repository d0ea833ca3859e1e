//! `docs/tutorial.md`, typed as it stands.

use serde_json::Value;

use crate::support::{Place, text};

#[test]
fn the_tutorial_leads_to_a_tested_approved_scheduled_flow() {
    let (place, page) = (Place::new(), include_str!("../../../../docs/tutorial.md"));
    let (mut daemon, mut printed, mut last) = (None, String::new(), Value::Null);
    let parts: Vec<&str> = page.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, block) = pair[1].split_once('\n').unwrap();
        match language {
            "sh" => printed.clear(),
            // What the last commands are said to print.
            "text" => {
                block.lines().for_each(|line| assert!(printed.contains(line), "{line}\n{printed}"))
            }
            // The text before a file ends with its name.
            _ => place.write(pair[0].rsplit('`').nth(1).unwrap(), block),
        }
        for line in block.lines().filter(|_| language == "sh") {
            let line = line
                .replace("HASH", printed_hash(&place).as_str())
                .replace("RUN", last["run_id"].as_str().unwrap_or_default());
            if line == "ck-basal serve" {
                daemon = Some(place.serve());
                continue;
            }
            let mut shell = std::process::Command::new("sh");
            let path = format!(
                "{}:{}",
                place.program.parent().unwrap().display(),
                std::env::var("PATH").unwrap()
            );
            shell.env("PATH", path);
            let answer = crate::support::Answer::from(
                place.prepare(shell, &["-c", &line]).output().unwrap(),
            );
            printed += &answer.exits(0).stdout;
            last = place.call(&["runs"]).ok()[0].clone();
        }
    }
    let flow = daemon.unwrap().op("flow.list", serde_json::json!({}))["flows"][0].take();
    assert!(flow["state"] == "enabled" && flow["next_due"].is_i64(), "{flow}");
    assert_eq!(place.call(&["test", text(&flow["flow_id"])]).ok()["passed"], 2);
}

/// The hash on the card that waits, which the reader copies.
fn printed_hash(place: &Place) -> String {
    place.call(&["cards"]).ok()[0]["approval"]["code_hash"].as_str().unwrap_or_default().to_owned()
}

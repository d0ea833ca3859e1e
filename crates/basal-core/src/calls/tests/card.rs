//! How the approval card shows the grants that the calls are checked against.

use serde_json::json;

use super::{grants, wide};
use crate::card::Approval;

#[test]
fn the_card_shows_every_grant_resolved() {
    let card = Approval::new(&wide(), &code("return 1;\r\n")).to_string();
    assert_eq!(
        card,
        "\
Script
   1 | return 1;

Flow      a, version 1
Purpose   p
Runs      only when started by hand
May       - read files in /w
          - read files in /real (where /w/link leads)
          - read files in /home/me/notes
          - create and replace files in /w/out
            after a crash, a write is finished, and never made twice
          - read the git history of /real (where /w/link leads)
          - send GET, HEAD to https://a.example
          - send POST to https://a.example
            after a crash, a write is never sent again; the run stops until you settle it
          - send GET, PUT to https://b.example
            after a crash, a write is sent again with the same key, which the server must honour
          - send DELETE to http://127.0.0.1:81
            after a crash, a write is never sent again; the script is told that it is in doubt
          - call m/look, a query that only reads
          - call m/pay, which changes things (a mutation)
            after a crash, a write is never sent again; the script is told that it is in doubt
          - ask a model of iq 1: 5 tokens an answer, 9 in each 1h, with no limit in dollars
            after a crash, an answer that was lost is asked for again, within the same budgets
          - let that model call the ops above, with arguments of its choosing
          - put items in the inbox of agent me for its next turn, without waking it
          - put items in the inbox of agent b and wake it
          - post in room r
          - set the status line of agent me
          - learn facts about agent me
          - wait for and read the events m/n
          - send you notices
          - resolve what its agent waits for
          - put questions to you
          - keep its own state, and nothing else
Warnings  ! requests to http://127.0.0.1:81 are not encrypted
          ! http://127.0.0.1:81 may be on this machine or a private network
          ! what it reads on this machine, it can send to https://a.example
          ! what it reads on this machine, it can send to https://b.example
          ! what it reads on this machine, it can send to http://127.0.0.1:81
          ! what it reads on this machine, it can send to a model
Hash      abc"
    );
}

#[test]
fn the_card_escapes_the_author_s_text_and_shows_only_raised_limits() {
    let text = "\u{1b}[2J\u{202e}";
    let grants = grants(json!({
        "title": text, "purpose": text, "explanation": text, "changes": text,
        "fs": {"write": [format!("/{text}")]}, "deadline": "2h", "limits": {"cpu": "1s"},
    }));
    let card = Approval::new(&grants, &code(text));
    assert_eq!(card.to_string().matches(r"\u{1b}[2J\u{202e}").count(), 6);
    assert_eq!(card.raised_limits, ["deadline per run: 2h (default 10m)"]);
}

#[test]
fn the_card_warns_only_of_what_is_granted() {
    let net = json!({"fetch": [{"host": "a.b"}]});
    for (fields, codes) in [
        (json!({"net": net, "fs": {"write": ["~/a"]}}), vec![]),
        (json!({"net": net, "git": {"read": ["/a"]}}), vec!["data_can_leave"]),
        (json!({"net": net, "fs": {"read": ["/"]}}), vec!["data_can_leave", "wide_root"]),
        (
            json!({"fs": {"write": ["~/"]}, "git": {"read": ["~/a"]}}),
            vec!["wide_root", "writes_repository"],
        ),
    ] {
        let warnings = Approval::new(&grants(fields), &code("")).warnings;
        assert_eq!(warnings.iter().map(|warning| &warning.code).collect::<Vec<_>>(), codes);
    }
}

fn code(script: &str) -> crate::Code {
    crate::Code { hash: "abc".into(), ..crate::Code::new(script.into(), "".into(), [].into()) }
}

//! Who gets into the console. A browser drives the rest, in `harness/console/`.

use serde_json::json;

use crate::daemon::{Daemon, Response, send};
use crate::support::{Place, text};

fn get(daemon: &Daemon, path: &str, headers: &[&str]) -> Response {
    send(&daemon.address, &format!("GET {path}"), headers, "").unwrap()
}

fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    text.split_once(start)
        .unwrap_or_else(|| panic!("no {start} in {text}"))
        .1
        .split(end)
        .next()
        .unwrap()
}

fn link(place: &Place) -> String {
    format!("/console{}", between(text(&place.call(&["console"]).ok()["url"]), "/console", ' '))
}

/// Gives the session's path and its cookie header.
fn sign_in(place: &Place, daemon: &Daemon) -> (String, String) {
    let head = get(daemon, &link(place), &[]).head;
    let path = between(&head, "Path=", ';');
    assert!(head.contains("HttpOnly; SameSite=Strict") && path.len() > 40, "{head}");
    (path.to_owned(), format!("cookie: {}", between(&head, "set-cookie: ", ';')))
}

#[test]
fn a_link_works_once_and_a_session_needs_both_its_path_and_its_cookie() {
    let place = Place::new();
    place.call(&["console"]).fails(1, "not_serving");
    let daemon = place.serve();
    let once = link(&place);
    assert_eq!([0, 1].map(|_| get(&daemon, &once, &[]).status), [303, 401]);
    let late = link(&place);
    std::fs::read_dir(place.path("home/sign-ins"))
        .unwrap()
        .for_each(|it| std::fs::write(it.unwrap().path(), "1").unwrap());
    assert_eq!(get(&daemon, &late, &[]).status, 401);

    let ((path, cookie), (_, other)) = (sign_in(&place, &daemon), sign_in(&place, &daemon));
    let (cards, bearer) = (
        format!("{path}cards"),
        format!("authorization: Bearer {}", place.token("--agent", "ann")),
    );
    for headers in [&[][..], &[&*other], &[&*bearer]] {
        assert_eq!(get(&daemon, &cards, headers).status, 401);
    }
    assert_eq!(get(&daemon, &cards, &[&cookie, "host: evil.example"]).status, 403);
    assert_eq!(daemon.post("/v1/ops/flow.list", &[&cookie], "").status, 401);
    let page = get(&daemon, &cards, &[&cookie]);
    assert!(page.head.contains("content-security-policy: default-src 'none'"), "{}", page.head);
    let form = format!("token={}", between(&page.body, r#"name="token" value=""#, '"'));
    daemon.post(&format!("{path}sign-out"), &[&cookie], &form);
    assert_eq!(get(&daemon, &cards, &[&cookie]).status, 401);
}

#[test]
fn only_the_console_s_own_form_approves_and_only_the_hash_that_it_showed() {
    let place = Place::new();
    let daemon = place.serve();
    let (path, cookie) = sign_in(&place, &daemon);
    let form = |version: u32| {
        place.flow("f", json!({ "version": version }), "");
        let card = text(&place.call(&["install", "f"]).ok()["card_id"]).to_owned();
        let page = get(&daemon, &format!("{path}card?id={card}"), &[&cookie]).body;
        let [token, hash] = ["token", "code_hash"]
            .map(|it| between(&page, &format!(r#"name="{it}" value=""#), '"').to_owned());
        [
            format!("token={token}"),
            format!("id={card}"),
            format!("code_hash={hash}"),
            "option=approve".to_owned(),
        ]
    };
    let post = |fields: &[String], origin: &str| {
        daemon.post(&format!("{path}card"), &[&cookie, origin], &fields.join("&")).status
    };
    let (old, new, own) = (form(1), form(2), format!("origin: http://{}", daemon.address));
    assert_eq!(post(&new[1..], &own), 403);
    assert_eq!(post(&new, "origin: http://127.0.0.1:1"), 403);
    assert_eq!(post(&old, &own), 404);
    assert_eq!(post(&[&new[..], &old[2..3]].concat(), &own), 409);
    assert!(place.call(&["list"]).ok()["flows"][0]["approved_version"].is_null());
    assert_eq!(post(&new, &own), 303);
    assert_eq!(place.call(&["list"]).ok()["flows"][0]["approved_version"], 2);
}

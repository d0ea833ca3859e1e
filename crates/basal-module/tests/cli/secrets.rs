//! Secrets go only where they are granted, and never come back.

use std::fs;
use std::os::unix::fs::MetadataExt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::support::*;

const VALUE: &str = "Zq7/k+Wx9 ?>>é&\"mV4tR8uYp2";

/// Grants the servers, and the secret `key` for GET and POST under `/api` on the first.
fn grant(servers: &[&Server]) -> Value {
    let port: u16 = servers[0].origin.rsplit(':').next().unwrap().parse().unwrap();
    let target = json!({"scheme": "http", "host": "127.0.0.1", "port": port, "path": "/api"});
    let origins =
        servers.iter().map(|it| json!({"origin": it.origin, "methods": ["GET", "POST", "PUT"]}));
    json!({
        "net": {"fetch": origins.collect::<Vec<_>>()},
        "secrets": [{"name": "key", "target": target, "methods": ["GET", "POST"]}],
    })
}

/// Starts a run with `fetch(path, options)`, which uses the secret and turns an error into its code.
fn start(place: &Place, servers: &[&Server], script: &str) -> Running {
    let prelude = format!(
        "const fetch = (path, options) => net.fetch(new URL(path, '{}'), \
         {{secret: 'key', retry: false, ...options}}).catch((error) => error.data.code);\n",
        servers[0].origin
    );
    place.flow("test", grant(servers), &(prelude + script));
    place.start(&["run", "test", "--yes", "--bump"])
}

#[test]
fn a_secret_is_private_and_never_shown() {
    let place = Place::new();
    place.set_secret("key", "header:X-Api-Key", VALUE).ok();
    assert_eq!(place.path("home/secrets/key").metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(
        place.call(&["secret", "list"]).ok(),
        json!([{"name": "key", "as": "header:x-api-key"}])
    );
    for (name, placement, value) in [
        ("../key", "bearer", VALUE),
        ("key", "header:host", VALUE),
        ("key", "cookie", VALUE),
        ("key", "url", VALUE),
        ("key", "bearer", ""),
        ("key", "bearer", "mV4tR8uYp2\nsecond line"),
    ] {
        let message = place.set_secret(name, placement, value).fails(2, "invalid_arguments");
        assert!(!message.contains("mV4t"), "{message}");
    }
    place.call(&["secret", "delete", "key"]).ok();
    place.call(&["secret", "delete", "key"]).fails(1, "not_found");

    let server = Server::start();
    let answer = start(&place, &[&server], "return fetch('/api', {method: 'POST'});").answer();
    assert!(
        answer
            .stderr
            .contains(&format!("secret key added to GET, POST under {}/api", server.origin))
    );
    assert_eq!((&answer.ok()["result"], server.settled().len()), (&json!("not_found"), 0));
}

#[test]
fn a_secret_is_added_only_within_its_grant() {
    let (place, server, other) = (Place::new(), Server::start(), Server::start());
    place.set_secret("key", "bearer", "plain-token").ok();
    place.set_secret("ungranted", "bearer", "other-token").ok();
    let script = format!(
        "await fetch('/api/a%2Fb', {{headers: {{authorization: 'mine'}}}}); \
         await fetch('/api', {{secret: undefined}}); \
         const paths = ['/', '/apis', '/api/../x', '/api/%2e%2e/x', '/api/..%2fx', '/api/..;/x', '{}/api']; \
         const tries = [...paths.map((path) => [path]), ['/api', {{method: 'PUT'}}], ['/api', {{secret: 'ungranted'}}]]; \
         return [...new Set(await Promise.all(tries.map(([path, it]) => fetch(path, {{timeout: 500, ...it}}))))];",
        other.origin
    );
    let running = start(&place, &[&server, &other], &script);
    for expected in [Some("Bearer plain-token"), None] {
        let request = server.next();
        assert_eq!(request.header("authorization"), expected);
        request.answer("");
    }
    assert_eq!(running.answer().ok()["result"], json!(["denied"]));
    assert_eq!(server.settled().len() + other.settled().len(), 0);
}

#[test]
fn a_redirect_out_of_the_grant_drops_the_secret_for_good() {
    let (place, server, other) = (Place::new(), Server::start(), Server::start());
    place.set_secret("key", "header:x-key", "plain-token").ok();
    let script = "return [(await fetch('/api')).body, await fetch('/api')];";
    let running = start(&place, &[&server, &other], script);
    let redirect = |from: &Server, key: Option<&str>, to: &str| {
        let request = from.next();
        assert_eq!(request.header("x-key"), key, "{}", request.path);
        request.answer_with(&format!("302 Found\r\nlocation: {to}"), "");
    };
    redirect(&server, Some("plain-token"), "/api/next");
    redirect(&server, Some("plain-token"), "/outside");
    redirect(&server, None, &format!("{}/api", other.origin));
    redirect(&other, None, &format!("{}/api", server.origin));
    redirect(&server, None, "/end");
    server.expect("/end").answer("done");
    redirect(&server, Some("plain-token"), &format!("{}/?k=plain%2Dtoken", other.origin));
    assert!(other.next_within(std::time::Duration::from_millis(300)).is_none());
    assert_eq!(running.answer().ok()["result"], json!(["done", "denied"]));
}

#[test]
fn a_url_secret_takes_the_place_of_the_granted_prefix() {
    let (place, server) = (Place::new(), Server::start());
    let url = format!("{}/api/T1/0123456789abcdef", server.origin);
    place.set_secret("key", "url", &url).ok();
    let script =
        "return [await fetch('/api/else'), (await fetch('/api?wait=1', {method: 'POST'})).body];";
    let running = start(&place, &[&server], script);
    server.expect("/api/T1/0123456789abcdef?wait=1").answer(&format!("{url} or 0123456789abcdef"));
    assert_eq!(running.answer().ok()["result"], json!(["denied", "[redacted] or [redacted]"]));

    place.set_secret("key", "url", &format!("{}/apis/0123456789abcdef", server.origin)).ok();
    let run = start(&place, &[&server], "return fetch('/api', {timeout: 500});").answer().ok();
    assert_eq!((&run["result"], server.settled().len()), (&json!("denied"), 0));
}

#[test]
fn an_echo_is_redacted_in_every_spelling_and_reaches_no_file() {
    let (place, server) = (Place::new(), Server::start());
    place.set_secret("key", "bearer", VALUE).ok();
    let daemon = place.serve();
    let form =
        |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let encoded = STANDARD.encode(VALUE);
    let whole = [
        VALUE.to_owned(),
        form(VALUE),
        form(&form(VALUE)),
        VALUE.bytes().map(|byte| format!("%{byte:02x}")).collect(),
        VALUE.replace('"', "\\\"").replace('/', "\\/").replace('é', "\\u00e9"),
        VALUE.replace('&', "&amp;").replace('"', "&#34;").replace('>', "&gt;"),
        form(&encoded),
        format!("{}\r\n{}", &encoded[..20], &encoded[20..]),
        encoded,
    ];
    let within = ["", "a", "ab"].into_iter().flat_map(|before| {
        let data = format!("{before}{VALUE}after");
        [STANDARD.encode(&data), URL_SAFE_NO_PAD.encode(&data)]
    });
    let within = within.collect::<Vec<_>>().join(" ");

    // The later answers are to requests that did not carry it.
    let script = "const all = [await fetch('/api'), await fetch('/', {secret: null, method: 'POST'})]; \
                  console.log(all); return all;";
    let running = start(&place, &[&server], script);
    let body = whole.each_ref().map(|echo| format!("é %41 \\n{echo}\n")).concat();
    server.next().answer_with(&format!("200 OK\r\nseen: Bearer {VALUE}"), &body);
    server.next().answer_with("500 No", &within);
    let run = running.answer().ok();
    assert_eq!(run["result"][0]["body"], "é %41 \\n[redacted]\n".repeat(whole.len()));
    assert_eq!(run["result"][0]["headers"]["seen"], "Bearer [redacted]");
    for word in text(&run["result"][1]["body"]).split(' ') {
        assert!(word.contains("[redacted]") && word.len() < 25, "{word}");
    }

    drop(daemon);
    let files = place.path("home").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|path| path.is_file()).chain([place.path("serve.log")]) {
        assert!(
            !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("mV4tR8uYp2"),
            "{file:?}"
        );
    }
}

#[test]
fn an_error_does_not_repeat_a_secret() {
    let (place, server) = (Place::new(), Server::start());
    place.set_secret("key", "bearer", "Plain-Token").ok();
    place.flow(
        "test",
        grant(&[&server]),
        &format!("await net.fetch('{}/api', {{secret: 'key'}});", server.origin),
    );
    let running = place.start(&["run", "test", "--yes"]);
    server.next().answer_with("302 Found\r\nlocation: http://Plain-Token.invalid/", "");
    let message = running.answer().exits(1).json["error"]["message"].to_string();
    assert!(message.contains("[redacted].invalid") && !message.contains("token"), "{message}");
}

#[test]
fn a_loose_grant_of_a_secret_is_refused_and_a_risky_one_is_flagged() {
    let place = Place::new();
    let check = |field: &str, value: Value| {
        let target = json!({"scheme": "https", "host": "a.example", "port": 443, "path": "/"});
        let mut secret = json!({"name": "key", "target": target, "methods": ["GET"]});
        *secret.pointer_mut(field).unwrap() = value;
        let fields = json!({"net": {"fetch": [{"host": "a.example"}]}, "secrets": [secret]});
        place.flow("test", fields, r#"return net.fetch("https://a.example/");"#);
        place.call(&["check", "test"])
    };
    for (field, value) in [
        ("/name", json!("../operator.token")),
        ("/methods", json!([])),
        ("/target/scheme", json!("ftp")),
        ("/target/host", json!("*.example")),
        ("/target/host", json!("a.example@b.example")),
        ("/target/port", json!(0)),
        ("/target/path", json!("api")),
        ("/target/path", json!("/api/../")),
    ] {
        let message = check(field, value).fails(2, "invalid_manifest");
        assert!(message.contains(field.rsplit('/').next().unwrap()), "{message}");
    }
    assert_eq!(check("/name", json!("key")).ok()["warnings"], json!([]));
    let warnings = &check("/target/scheme", json!("http")).ok()["warnings"];
    assert_eq!([&warnings[0]["code"], &warnings[1]["code"]], ["plain_secret", "unused_secret"]);
}

use basal_proto::{Start, ToWorker};

use crate::parent::{Parent, assert_ends, run, start};

#[test]
fn every_clock_stands_at_the_last_delivery() {
    let mut parent = Parent::load(
        "class Later extends Date {}
         const clocks = () => new Set([now(), Date.now(), +new Date(), Date.parse(Date()),
                                       +new (new Date(0).constructor)(), +new Later()]);
         const before = clocks(); await kv.get('a');
         return [...before, ...clocks(), new Later() instanceof Later, +new Date(1970, 0, 2)]",
    );
    parent.start();
    assert_eq!(parent.deliver(0, Ok("null")), ["[1800000000000,1800000001000,true,86400000]"]);
}

#[test]
fn randomness_follows_from_the_seed_alone() {
    let mut parent = Parent::load(
        "return [random(), Math.random(), crypto.randomUUID(), ...crypto.getRandomValues(new Uint8Array(2))]",
    );
    // Journals outlive builds, so these values may never change.
    let expected = [
        r#"[0.31460623688758205,0.21927756896218198,"be0ffb52-f0e2-4121-916b-0f4e7d02645e",107,229]"#,
    ];
    assert_eq!(parent.start(), expected);
    parent.engine.prepare();
    assert_eq!(parent.send(ToWorker::Start(start(2))), expected);
    assert_ne!(parent.send(ToWorker::Start(Start { seed: [8; 16], ..start(3) })), expected);
}

#[test]
fn local_time_is_utc_in_any_host_zone() {
    const NAME: &str = "determinism::local_time_is_utc_in_any_host_zone";
    const ZONE: &str = "EAST-9";
    let text = r#"["Thu Jan 01 1970 00:00:00 GMT+0000",0,0]"#;
    let source = "return [`${new Date(0)}`, new Date(8e15).getTimezoneOffset(), +new Date('1970-01-01T00:00')]";
    assert_eq!(run(source), [text]);

    if std::env::var("TZ").as_deref() != Ok(ZONE) {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let report = again.args(["--exact", NAME]).env("TZ", ZONE).output().unwrap().stdout;
        assert!(String::from_utf8(report).unwrap().contains("ok. 1 passed"));
    }
}

#[test]
fn mathematics_gives_the_bits_of_the_software_library() {
    type Exact = fn(f64) -> f64;
    let functions: [(&str, Exact); 5] = [
        ("Math.sin(x)", libm::sin),
        ("Math.exp(x)", libm::exp),
        ("Math.log(x)", libm::log),
        ("Math.cosh(x)", libm::cosh),
        ("x ** 1.7", |x| libm::pow(x, 1.7)),
    ];
    for (expression, exact) in functions {
        let source = format!(
            "return Array.from({{length: 2000}}, (_, i) => {{ const x = (i + 1) / 97; return {expression} }})"
        );
        let json = run(&source).remove(0);
        let got = json.trim_matches(['[', ']']).split(',').map(|text| text.parse::<f64>().unwrap());
        assert!(got.eq((1..=2000).map(|i| exact(f64::from(i) / 97.0))), "{expression}");
    }
}

#[test]
fn nothing_compiles_code_or_watches_the_machine() {
    assert_ends(&[
        (
            "return ['eval', 'Function', 'WeakRef', 'FinalizationRegistry', 'performance',
                     'SharedArrayBuffer', 'Atomics'].filter(name => name in globalThis)",
            "[]",
        ),
        (
            "return [function () {}, async () => {}, function* () {}, async function* () {}, kv.get]
                 .map(f => { try { return f.constructor('return 1') } catch (e) { return e.name } })",
            r#"["TypeError","TypeError","TypeError","TypeError","TypeError"]"#,
        ),
        ("return import('os').then(() => 'loaded', () => 'refused')", r#""refused""#),
        ("Error.prepareStackTrace = () => 1; return typeof new Error().stack", r#""string""#),
    ]);
}

#[test]
fn a_locale_or_its_options_are_refused() {
    for call in [
        "new Date().toLocaleTimeString(undefined, {hour12: false})",
        "new Date().toLocaleDateString('de')",
        "new Date().toLocaleString('de')",
        "(1234.5).toLocaleString('de')",
        "1n.toLocaleString('de')",
        "[1].toLocaleString('de')",
        "new Uint8Array(1).toLocaleString('de')",
        "'a'.localeCompare('b', undefined, {numeric: true})",
        "'I'.toLocaleLowerCase('tr')",
        "'i'.toLocaleUpperCase('tr')",
    ] {
        let end = run(call).remove(0);
        assert!(end.contains("RangeError") && end.contains("takes no locale"), "{call}: {end}");
    }
    let source = "return ['a'.localeCompare('b'), [1n, 2].toLocaleString(), new Date(0).toLocaleDateString()]";
    assert_eq!(run(source), [r#"[-1,"1,2","01/01/1970"]"#]);
}

#[test]
fn format_time_knows_the_zones() {
    assert_ends(&[
        ("return formatTime(now(), '%F %T %Z')", r#""2027-01-15 08:00:00 UTC""#),
        ("return formatTime(0, '%c|%x')", r#""Thu Jan  1 00:00:00 1970|01/01/70""#),
        ("return formatTime(new Date(), '%a %H:%M %z', 'Asia/Kolkata')", r#""Fri 13:30 +0530""#),
    ]);
    for (args, cause) in [
        ("0, '%F', 'Mars/Base'", "not an IANA time zone"),
        ("NaN, '%F'", "the time must be"),
        ("0", "needs a pattern"),
        ("0, '%'", "RangeError: formatTime: "),
    ] {
        let end = run(&format!("return formatTime({args})")).remove(0);
        assert!(end.contains(cause), "{end}");
    }
}

use crate::parent::{Parent, assert_ends, run};

#[test]
fn console_shows_any_value() {
    let source = "const a = {n: [1, 'x', undefined, 2n]}; a.a = a;
        console.log('text', a, new Map([[1, new Set([2])]]), Symbol('s'), /a/g, function f() {});
        console.warn('%s is %d%% %o %s', 'it', 7.5, [1]);
        console.error(new TypeError('bad'), '😀'[0]);
        console.debug();
        console.assert(true, 'no'); console.assert(false, 'yes');
        console.count(); console.count(); console.time('t'); console.timeEnd('t');";
    let expected = [
        r#"Info text {"n":[1,"x",undefined,2],"a":[Circular]} Map [[1,Set [2]]] Symbol(s) /a/g [Function f]"#,
        "Warn it is 7% [1] %s",
        "Error TypeError: bad \u{fffd}",
        "Debug ",
        "Error Assertion failed: yes",
        "Info default: 1",
        "Info default: 2",
        "Info t: 0ms",
        "null",
    ];
    assert_eq!(run(source), expected);
}

#[test]
fn the_log_is_bounded_and_says_when_it_is_full() {
    let full = "Warn the log is full (10000 lines or 1 MiB); the rest is dropped";
    let lines = run("for (let i = 0; i < 10100; i++) console.log(i)");
    assert_eq!(lines[9999..], ["Info 9999", full, "null"]);

    let lines = run("for (let i = 0; i < 20; i++) console.log('x'.repeat(1e5), new Array(4e9))");
    assert_eq!(lines[0].len(), "Info ".len() + (64 << 10));
    assert_eq!(lines[16..], [full, "null"]);
}

#[test]
fn a_step_ends_when_its_function_does() {
    let mut parent = Parent::load(
        "try { step('fails', () => { throw 1 }) } catch {}
         return step('plain', () => 1) + await step('waits', () => kv.get())",
    );
    let began = [
        "StepBegan fails",
        "StepEnded fails",
        "StepBegan plain",
        "StepEnded plain",
        "StepBegan waits",
        "call kv.get {}",
        "idle",
    ];
    assert_eq!(parent.start(), began);
    assert_eq!(parent.deliver(0, Ok("2")), ["StepEnded waits", "3"]);
}

#[test]
fn text_is_encoded_and_decoded() {
    assert_ends(&[
        ("return [...new TextEncoder().encode('é' + '😀'[0])]", "[195,169,239,191,189]"),
        ("return new TextEncoder().encodeInto('a😀b', new Uint8Array(5))", r#"{"read":3,"written":5}"#),
        ("return new TextDecoder().decode(new Uint8Array([0, 239, 187, 191, 97, 255]).subarray(1))", "\"a\u{fffd}\""),
        ("return new TextDecoder().decode(new ArrayBuffer(0))", r#""""#),
        (
            "const decoder = new TextDecoder();
             return [...new TextEncoder().encode('a😀')].map(byte => decoder.decode(Uint8Array.of(byte), {stream: true}))",
            r#"["a","","","","😀"]"#,
        ),
        (
            "try { new TextDecoder('utf8', {fatal: true}).decode(Uint8Array.of(255)) } catch (e) { return e.name }",
            r#""TypeError""#,
        ),
        ("try { new TextDecoder('latin1') } catch (e) { return e.name }", r#""RangeError""#),
        ("return [btoa('hi'), atob('aGk')]", r#"["aGk=","hi"]"#),
        ("try { atob('*') } catch (e) { return e.name }", r#""InvalidCharacterError""#),
    ]);
}

#[test]
fn a_url_and_its_search_params_stay_in_step() {
    assert_ends(&[
        (
            "const u = new URL('../b c?x=1#h', 'https://me@Bücher.example:8443/a/z/');
             return [u.origin, u.username, u.port, u.pathname, u.search, u.hash, u instanceof URL]",
            r##"["https://xn--bcher-kva.example:8443","me","8443","/a/b%20c","?x=1","#h",true]"##,
        ),
        (
            "const u = new URL('http://a.example/?x=1'), p = u.searchParams;
             p.append('y', 'a b&'); const first = u.href;
             u.search = 'z=3'; u.port = 'bad'; const z = p.get('z'); p.delete('z');
             return [first, z, p.get('z'), u, p === u.searchParams]",
            r#"["http://a.example/?x=1&y=a+b%26","3",null,"http://a.example/",true]"#,
        ),
        (
            "const p = new URLSearchParams('?b=1&a=2&b=3'); const all = p.getAll('b');
             p.set('b', 4); p.sort();
             return [all, [...p], p.size, p.has('a', '2'), p.has('a', '9'), [...p.keys()]]",
            r#"[["1","3"],[["a","2"],["b","4"]],2,true,false,["a","b"]]"#,
        ),
        (
            "return [{a: 1, 2: 3}, [['a', 1]], new Map([['a', 1]])].map(init => `${new URLSearchParams(init)}`)",
            r#"["2=3&a=1","a=1","a=1"]"#,
        ),
        ("return [URL.canParse('x'), URL.parse('x'), URL.parse('x:y')]", r#"[false,null,"x:y"]"#),
        ("try { new URL('x') } catch (e) { return e.name }", r#""TypeError""#),
        ("try { URL.prototype.href } catch (e) { return e.message }", r#""this is not a URL""#),
        ("URL = 1; return URL", "1"),
        ("Object.freeze(globalThis); return URL === URL", "true"),
    ]);
}

#[test]
fn structured_clone_keeps_types_and_shape() {
    assert_ends(&[
        (
            "const a = {get n() { return 1n }, d: new Date(0), r: /x/g, e: new RangeError('e'),
                        b: Uint8Array.of(1), holes: [, 1, ,]};
             a.m = new Map([[a, new Set([a])]]);
             const c = structuredClone(a); a.b[0] = 2;
             return [c !== a, c.n, c.d, `${c.r}`, `${c.e}`, c.b[0], c.holes, c.m.get(c).has(c)]",
            r#"[true,1,"1970-01-01T00:00:00.000Z","/x/g","RangeError: e",1,[null,1,null],true]"#,
        ),
        (
            "return [() => {}, Symbol(), Promise.resolve(), new WeakMap()]
                 .map(value => { try { structuredClone([value]) } catch (e) { return e.name } })
                 .filter(name => name === 'DataCloneError').length",
            "4",
        ),
        (
            "let a = []; for (let i = 0; i < 2e4; i++) a = [a]; return structuredClone(a).length",
            "1",
        ),
    ]);
}

#[test]
fn get_random_values_takes_only_a_small_array_of_integers() {
    let source = "return [new Float64Array(1), new Uint8Array(65537), [1]]
        .map(array => { try { crypto.getRandomValues(array) } catch (e) { return e.name } })";
    assert_eq!(run(source), [r#"["TypeMismatchError","QuotaExceededError","TypeMismatchError"]"#]);
}

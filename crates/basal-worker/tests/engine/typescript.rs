//! Types are erased, and all else keeps its meaning and its place.

use basal_proto::ToWorker;

use crate::parent::{Parent, assert_programs, run};

#[test]
fn types_are_erased() {
    let sources = [
        "const a: number = 1, b = true ? a : 0; let c!: 'é'; a + b",
        "interface A { a: 1 }\ntype B<T> = T\ndeclare const c: 1\ndeclare namespace D {}\n2",
        "import type { A } from 'a'; import { type B } from 'b'; export type C = 1; export {}; 2",
        "function f(a: 1): 1;\nfunction f<T>(this: void, a?/* ? */: T, ...b: T[]) { return a }\nf<2>(2)",
        "const a = { b: [2] } as const satisfies object; a!.b![0]! as unknown as number",
        "let a: any; (a as number) = 1; a!++; a",
        "const f = () => <any>{ a: 2 }; f().a",
        "const f = async <\nT,\n>(a: T): Promise<\nT\n> => a; await f(2)",
        "function f() { return <T,\nU>(a: T) => a }\nf()(2)",
        "let a = 1 as number\n[a] = [2]\na",
        "let a = 2\ntype B = 1\n(a)",
        "[1].map(a => a as number, 0).length + 1",
        "try { throw 2 } catch (error: unknown) { error }",
        "const f = Array<number>; f(2).length",
        "abstract class A<T> { abstract a: T; abstract f(): T; protected g?(): void; b = 1 }
         class B extends A<1> implements C, D<1> {
           [key: string]: any
           declare b: number
           private static readonly c?: number = 1
           public ['d']!: 1
           e = 0
           override *f<T>(): any {}
           get sum(): number { return this.b + B.c }
         }
         new B().sum",
        "class A { constructor(public a: number) {} }
         class B extends A { constructor(private readonly b = 1) { super(1)\n this.c = this.b } }
         const b = new B(); b.a + b.c",
    ];
    assert_programs(&sources.map(|source| (source, "2")));
}

#[test]
fn enums_become_objects() {
    assert_programs(&[
        (
            "enum E { A, B = 4 as number,\n default, 'c-d' = B * 2, S = 's' }\nE",
            r#"{"0":"A","4":"B","5":"default","8":"c-d","A":0,"B":4,"default":5,"c-d":8,"S":"s"}"#,
        ),
        ("export const enum E {A=2}E.A", "2"),
    ]);
}

#[test]
fn what_is_not_supported_is_named_with_its_line() {
    let cases = [
        ("\nnamespace A { export const a = 1 }", "namespaces are not supported"),
        ("class A {\n@log f() {} }", "decorators are not supported"),
        ("class A {\naccessor a = 1 }", "`accessor` fields are not supported"),
    ];
    for (source, cause) in cases {
        let end = Parent::toolbox().program(source).concat();
        assert!(end.contains(cause) && end.contains("program.js:2:1)"), "{end}");
    }
    // Without its type this would multiply first.
    assert!(Parent::toolbox().program("1 + 2 as number * 3")[0].starts_with("syntax_error"));
}

#[test]
fn only_a_flow_named_as_typescript_has_types_and_its_errors_keep_their_place() {
    let typed = |source| Parent::with(ToWorker::Load { code: 1, name: "flow.ts", source }).start();
    let source = "const f = a => a, b = 1, c = 3; return f<b>(c)";
    assert_eq!([typed(source), run(source)], [["3"], ["false"]]);
    assert_eq!(typed("1 + 1"), ["null"]);
    assert_eq!(
        typed("type A = {\n}\nenum B { C } const d: A = [0, missing]"),
        ["script_error: ReferenceError: missing is not defined (at flow.ts:3:31)"]
    );
}

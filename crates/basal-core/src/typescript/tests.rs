use serde_json::{Map, json};

use super::*;

fn written(schema: &Value) -> String {
    let mut types = Types::new(false);
    let text = types.of(schema, 0);
    format!("{}{text}", types.aliases())
}

fn tool(module: &str, op: &str, description: &str, input: Value) -> ToolInfo {
    let tool = json!({
        "module": module, "op": op, "class": "query", "description": description,
        "input_schema": input,
    });
    serde_json::from_value(tool).unwrap()
}

#[test]
fn each_keyword_has_its_type() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    for (schema, expected) in [
        (json!(true), "unknown"),
        (json!({"type": 7, "anyOf": "no", "$ref": "other.json#/a"}), "unknown"),
        (json!({"$ref": "#/missing"}), "unknown"),
        (json!({"enum": []}), "never"),
        (json!({"type": ["null", "integer", "number"]}), "number | null"),
        (json!({"type": "string", "nullable": true}), "string | null"),
        (json!({"const": {"a": [1]}}), r#"{"a":[1]}"#),
        (json!({"items": {"enum": ["a", -1.5]}}), r#"("a" | -1.5)[]"#),
        (json!({"type": "array"}), "unknown[]"),
        (json!({"prefixItems": [text, number], "minItems": 1}), "[string, number?, ...unknown[]]"),
        (json!({"items": [text], "additionalItems": false}), "[string?, ...never[]]"),
        (json!({"type": "object"}), "{ [key: string]: unknown }"),
        (json!({"additionalProperties": number}), "{ [key: string]: number }"),
        (
            json!({"properties": {"a": text}, "additionalProperties": number}),
            "{ a?: string; [key: string]: unknown }",
        ),
        (
            json!({"properties": {"a": text}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
            "{ a?: string } & ({ a: unknown } | { b: unknown })",
        ),
        (
            json!({"type": "object", "allOf": [{"required": ["a"]}, {"properties": {"b": text}}]}),
            "{ a: unknown } & { b?: string }",
        ),
        (
            json!({"$ref": "#/$defs/a%20b+c~1d", "$defs": {"a b+c/d": text}}),
            "type $abc1d = string;\n$abc1d",
        ),
    ] {
        assert_eq!(written(&schema), expected, "{schema}");
    }
}

#[test]
fn a_recursive_schema_is_finite_and_every_variant_keeps_its_fields() {
    let variant = |n| json!({"properties": {"kind": {"const": n}, format!("f{n}"): {"$ref": "#"}}});
    let variants: Vec<_> = (0..14).map(variant).collect();
    let text = written(&json!({"anyOf": [{"type": "null"}, {"oneOf": variants}]}));
    let fields: Vec<_> = (0..14).map(|n| format!("{{ kind?: {n}; f{n}?: $Root }}")).collect();
    let union = format!("null | {}", fields.join(" | "));
    assert_eq!(text, format!("type $Root = {union};\n{union}"));
}

#[test]
fn no_alias_is_defined_as_itself() {
    let to = |name| json!({"$ref": format!("#/$defs/{name}")});
    let defs = json!({"a": {"anyOf": [to("b"), {"items": to("a")}]}, "b": to("a")});
    let text = written(&json!({"$ref": "#/$defs/a", "$defs": defs}));
    assert_eq!(text, "type $b = unknown;\ntype $a = $b | $a[];\n$a");
    let tuple = written(&json!({"prefixItems": [{"items": {"$ref": "#"}}]}));
    assert!(tuple.starts_with("type $Root = [unknown[]?, ...unknown[]];"), "{tuple}");
}

#[test]
fn the_text_grows_only_as_the_schema_does() {
    let mut defs = Map::new();
    for n in 0..5_000 {
        let next = json!({"$ref": format!("#/$defs/d{}", n + 1)});
        defs.insert(format!("d{n}"), json!({"allOf": [next, next], "items": next}));
    }
    let shared = json!({"$ref": "#/$defs/d0", "$defs": defs});
    let nest = |inner, _| json!({"type": ["array", "array", "array"], "items": inner});
    for schema in [shared, (0..120).fold(json!({}), nest)] {
        assert!(written(&schema).len() < schema.to_string().len());
    }
}

#[test]
fn names_and_descriptions_stay_inside_their_strings_and_comments() {
    let field =
        json!({"description": "one\n**/ two\u{202e}", "default": "*/", "enum": ["\u{2028}"]});
    let tools = [
        tool("my-shop", "a\"b\n", "*/ evil(); /*", json!({"properties": {"x y": field}})),
        tool("m", "new", "", json!({"required": ["2"]})),
        tool("m", "delete", "Deletes.", json!({})),
    ];
    let expected = r#"declare const tools: {
  m: {
    "new"(args: { "2": unknown }): Promise<any>;
    /** Deletes. */
    delete(args?: unknown): Promise<any>;
  };
  "my-shop": {
    /** *\/ evil(); /* */
    "a\"b\n"(args?: {
      /** one **\/ two\u{202e} @default "*\/" */
      "x y"?: "\u2028";
    }): Promise<any>;
  };
};
"#;
    assert_eq!(declare_tools(&tools, false), expected);
    assert!(!declare_tools(&tools, true).contains("/*"));
}

#[test]
fn two_tools_may_use_one_name_for_different_definitions() {
    let schema = |kind| json!({"$ref": "#/$defs/Id", "$defs": {"Id": {"type": kind}}});
    let tools = [tool("m", "a", "", schema("string")), tool("m", "b", "", schema("number"))];
    let text = declare_tools(&tools, false);
    assert!(text.starts_with("type $Id = string;\ntype $Id_2 = number;\n"), "{text}");
    assert!(text.contains("b(args: $Id_2)"), "{text}");
}

//! What a reader of a script wants to know without running it: its kinds of token, and the globals
//! that it uses. The parent parses no source, so it asks here.

use std::collections::BTreeSet;

use basal_proto::TYPESCRIPT_FILE;
use oxc_allocator::Allocator;
use oxc_ast::ast::*;
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, SourceType, Span};
use serde_json::{Value, json};

use super::{Flaw, parse_as, stack};

/// Stands for the part of an argument that is not written out.
const UNKNOWN: &str = "\0";
/// Beyond this many of either, the answer could outgrow a frame.
const MAX_FINDS: usize = 50_000;
const MAX_DEPTH: usize = 2;
const MAX_TEXT_BYTES: usize = 2_048;

/// `null` if the script cannot be surveyed.
pub fn survey(file: &str, source: &str) -> String {
    let language = if file == TYPESCRIPT_FILE { SourceType::ts() } else { SourceType::mjs() };
    let surveyed = stack::with_room_for(source, || {
        let allocator = Allocator::default();
        let program = parse_as(&allocator, source, language)?;
        let mut found = Surveyor::default();
        found.visit_program(&program);
        program.comments.iter().for_each(|comment| found.token(comment.span, "comment"));
        let Surveyor { mut tokens, mut uses, bound } = found;
        tokens.sort();
        uses.retain(|(path, ..)| !bound.contains(path.split('.').next().unwrap_or_default()));
        if tokens.len().max(uses.len()) > MAX_FINDS {
            return Err(Flaw::new(0, "too long"));
        }
        let uses =
            uses.iter().map(|(path, at, args)| json!({"path": path, "at": at, "args": args}));
        Ok(json!({"tokens": tokens, "uses": uses.collect::<Vec<_>>()}))
    });
    surveyed.unwrap_or_default().to_string()
}

#[derive(Default)]
struct Surveyor<'a> {
    tokens: Vec<(u32, u32, &'static str)>,
    /// A dotted name, where it stands, and its arguments if it is called.
    uses: Vec<(String, u32, Option<Vec<Value>>)>,
    /// Names that the script declares, which may hide globals.
    bound: BTreeSet<&'a str>,
}

impl Surveyor<'_> {
    fn token(&mut self, span: Span, kind: &'static str) {
        self.tokens.push((span.start, span.end, kind));
    }
}

impl<'a> Visit<'a> for Surveyor<'a> {
    fn visit_expression(&mut self, it: &Expression<'a>) {
        match it {
            Expression::StringLiteral(_) | Expression::RegExpLiteral(_) => {
                self.token(it.span(), "string")
            }
            Expression::NumericLiteral(_) | Expression::BigIntLiteral(_) => {
                self.token(it.span(), "number")
            }
            Expression::CallExpression(call) => {
                let Some(path) = path(&call.callee, 3) else {
                    return walk::walk_expression(self, it);
                };
                let args = call.arguments.iter().map(|it| Some(literal(it.as_expression()?, 0)));
                self.uses.push((path, it.span().start, args.collect()));
                self.visit_arguments(&call.arguments);
            }
            _ => match path(it, 3) {
                Some(path) => self.uses.push((path, it.span().start, None)),
                None => walk::walk_expression(self, it),
            },
        }
    }

    fn visit_template_element(&mut self, it: &TemplateElement<'a>) {
        self.token(it.span, "string");
    }

    fn visit_binding_identifier(&mut self, it: &BindingIdentifier<'a>) {
        self.bound.insert(it.name.as_str());
    }
}

fn path(expression: &Expression, parts: usize) -> Option<String> {
    match expression {
        Expression::Identifier(name) => Some(name.name.to_string()),
        Expression::StaticMemberExpression(member) if parts > 1 => {
            Some(format!("{}.{}", path(&member.object, parts - 1)?, member.property.name))
        }
        _ => None,
    }
}

fn literal(expression: &Expression, depth: usize) -> Value {
    let known = match expression {
        Expression::StringLiteral(text) => Some(text.value.to_string().into()),
        Expression::TemplateLiteral(text) => text.quasis[0].value.cooked.map(|start| {
            format!("{start}{}", if text.expressions.is_empty() { "" } else { UNKNOWN }).into()
        }),
        Expression::ObjectExpression(object) if depth < MAX_DEPTH => {
            let fields = object.properties.iter().map(|property| {
                let property = property.as_property()?;
                Some((
                    property.key.static_name()?.into_owned(),
                    literal(&property.value, depth + 1),
                ))
            });
            fields.collect::<Option<_>>().map(Value::Object)
        }
        _ => None,
    };
    let is_short = |it: &Value| it.as_str().is_none_or(|text| text.len() <= MAX_TEXT_BYTES);
    known.filter(is_short).unwrap_or(UNKNOWN.into())
}

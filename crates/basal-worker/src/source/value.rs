//! Makes a program return its value, in whichever way it was written.

use oxc_ast::ast::*;
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};

use super::erase::{References, is_type};
use super::{Draft, Flaw};

/// A function declared at the top of the program.
struct Named<'a> {
    name: &'a str,
    span: Span,
    arguments: &'static str,
    /// It has a parameter that nothing here could fill.
    is_helper: bool,
}

/// Looks for work that is done outside any function.
#[derive(Default)]
struct Work(bool);

impl<'a> Visit<'a> for Work {
    fn visit_function_body(&mut self, _: &FunctionBody<'a>) {}

    fn visit_await_expression(&mut self, _: &AwaitExpression<'a>) {
        self.0 = true;
    }

    fn visit_call_expression(&mut self, _: &CallExpression<'a>) {
        self.0 = true;
    }
}

pub fn give(program: &Program, references: &References, draft: &mut Draft) -> Result<(), Flaw> {
    let mut statements: Vec<&Statement> =
        program.body.iter().filter(|it| does_something(it)).collect();
    let functions: Vec<Named> = statements.iter().filter_map(|it| named_function(it)).collect();
    if unexport(&statements, &functions, draft) {
        return Ok(());
    }
    statements.retain(|it| !it.is_module_declaration() || declaration(it).is_some());
    let Some(last) = statements.last() else {
        // A lone string is parsed as a directive.
        if let Some(directive) = program.directives.last() {
            draft.insert(directive.span.start, "return ");
        }
        return Ok(());
    };

    let is_unused = |function: &&Named| {
        let inside = function.span.start..function.span.end;
        references.iter().all(|(name, at)| *name != function.name || inside.contains(at))
    };
    if declaration(last).is_some() {
        // Beside work of its own, an unused function is a spare, and calling it could do harm.
        let mut work = Work::default();
        work.visit_program(program);
        let only_declares = !work.0 && statements.iter().all(|it| declaration(it).is_some());
        let mut uncalled = functions.iter().filter(|it| it.name == "main").find(is_unused);
        if uncalled.is_none() && only_declares {
            let mut unused = functions.iter().filter(is_unused).filter(|it| !it.is_helper);
            uncalled = unused.next();
            if let Some(second) = unused.next() {
                let message = "several functions are never called; call one, or name it `main`";
                return Err(Flaw::new(second.span.start, message));
            }
        }
        if let Some(Named { name, arguments, .. }) = uncalled {
            draft.append(&format!("return {name}({arguments})"));
            return Ok(());
        }
    }
    // Functions are hoisted, so they may follow the expression that uses them.
    let last = statements.iter().rfind(|it| !matches!(it, Statement::FunctionDeclaration(_)));
    if let Some(last) = last {
        return_from(last, &functions, draft);
    }
    Ok(())
}

fn does_something(statement: &Statement) -> bool {
    !is_type(statement) && !matches!(statement, Statement::EmptyStatement(_))
}

/// Takes away each `export`, and says whether a default one gives the value.
fn unexport(statements: &[&Statement], functions: &[Named], draft: &mut Draft) -> bool {
    let mut default = None;
    for statement in statements {
        match statement {
            Statement::ExportNamedDeclaration(export) => {
                let end = export.declaration.as_ref().map_or(export.span.end, |it| it.span().start);
                draft.remove(Span::new(export.span.start, end));
                if let Some(it) =
                    export.specifiers.iter().find(|it| it.exported.name() == "default")
                {
                    default = Some((it.local.name().as_str(), ""));
                }
            }
            Statement::ExportDefaultDeclaration(export) => {
                let value = export.declaration.span();
                draft.remove(Span::new(export.span.start, value.start));
                let (name, arguments) = match &export.declaration {
                    ExportDefaultDeclarationKind::FunctionDeclaration(function) => {
                        (function.name(), arguments(&function.params))
                    }
                    other => {
                        let call = other.as_expression().and_then(|it| call_of(it, functions));
                        (None, call.unwrap_or_default())
                    }
                };
                if name.is_none() {
                    draft.insert(value.start, "const $default = ");
                    draft.insert(export.span.end, ";");
                }
                default = Some((name.map_or("$default", |name| name.as_str()), arguments));
            }
            _ => {}
        }
    }
    if let Some((name, arguments)) = default {
        draft.append(&format!("return typeof {name} == 'function' ? {name}({arguments}) : {name}"));
    }
    default.is_some()
}

/// Returns the value that `statement` would show in a console.
fn return_from(statement: &Statement, functions: &[Named], draft: &mut Draft) {
    let ends: [Option<&Statement>; 2] = match statement {
        Statement::ExpressionStatement(it) => {
            match call_of(&it.expression, functions) {
                Some(arguments) => {
                    draft.insert(it.span.start, "return (");
                    let function = it.expression.span();
                    // A type that ended the statement has left a semicolon.
                    draft.blank_word(Span::new(function.end - 1, function.end), ";");
                    draft.insert(function.end, format!(")({arguments});"));
                }
                None => draft.insert(it.span.start, "return "),
            }
            return;
        }
        Statement::BlockStatement(it) => [it.body.last(), None],
        Statement::IfStatement(it) => [Some(&it.consequent), it.alternate.as_ref()],
        Statement::TryStatement(it) => {
            [it.block.body.last(), it.handler.as_ref().and_then(|handler| handler.body.body.last())]
        }
        _ => return,
    };
    for end in ends.into_iter().flatten() {
        return_from(end, functions, draft);
    }
}

/// The arguments to call `expression` with, if it is a function or the name of one.
fn call_of(expression: &Expression, functions: &[Named]) -> Option<&'static str> {
    match expression.get_inner_expression() {
        Expression::Identifier(used) => {
            functions.iter().find(|it| it.name == used.name.as_str()).map(|it| it.arguments)
        }
        other => params_of(other).map(arguments),
    }
}

/// A parameter would hide the global `tools`, so it is given the same.
fn arguments(params: &FormalParameters) -> &'static str {
    match params.items.first().map(|first| &first.pattern) {
        Some(BindingPattern::BindingIdentifier(id)) if id.name == "tools" => "globalThis.tools",
        Some(BindingPattern::ObjectPattern(_)) => "{ tools: globalThis.tools }",
        _ => "",
    }
}

fn declaration<'s, 'a>(statement: &'s Statement<'a>) -> Option<&'s Declaration<'a>> {
    match statement {
        Statement::ExportNamedDeclaration(export) => export.declaration.as_ref(),
        other => other.as_declaration(),
    }
}

fn named_function<'a>(statement: &Statement<'a>) -> Option<Named<'a>> {
    let (name, params) = match declaration(statement)? {
        Declaration::FunctionDeclaration(function) => (function.name()?, &*function.params),
        Declaration::VariableDeclaration(variables) => {
            let [variable] = &variables.declarations[..] else { return None };
            (variable.id.get_identifier_name()?, params_of(variable.init.as_ref()?)?)
        }
        _ => return None,
    };
    let arguments = arguments(params);
    let mut unfilled = params.items.iter().skip(usize::from(!arguments.is_empty()));
    let is_helper = unfilled.any(|it| it.initializer.is_none() && !it.optional);
    Some(Named { name: name.as_str(), span: statement.span(), arguments, is_helper })
}

fn params_of<'e, 'a>(expression: &'e Expression<'a>) -> Option<&'e FormalParameters<'a>> {
    match expression.get_inner_expression() {
        Expression::ArrowFunctionExpression(arrow) => Some(&arrow.params),
        Expression::FunctionExpression(function) => Some(&function.params),
        _ => None,
    }
}

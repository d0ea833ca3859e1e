//! Blanks TypeScript's types, and writes out the few of its forms that do something.

use oxc_ast::ast::*;
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, Span};

use super::{Draft, Flaw, NO_IMPORTS};

const MODIFIERS: &[&str] = &["public", "protected", "private", "override", "readonly"];

/// Each use of a name as a value, with its offset.
pub type References<'a> = Vec<(&'a str, u32)>;

pub fn erase<'a>(program: &Program<'a>, draft: &mut Draft) -> Result<References<'a>, Flaw> {
    // With comments gone, a search between two nodes finds only keywords and signs.
    let comments = program.comments.iter().map(|comment| comment.span);
    for span in comments.chain(program.hashbang.as_ref().map(GetSpan::span)) {
        draft.blank(span);
    }
    let mut eraser =
        Eraser { source: program.source_text, draft, references: Vec::new(), flaw: None };
    eraser.visit_program(program);
    eraser.flaw.map_or(Ok(eraser.references), Err)
}

/// Whether nothing is left of `statement` once types are gone.
pub fn is_type(statement: &Statement) -> bool {
    match statement {
        Statement::ImportDeclaration(import) => {
            let is_type = |specifier: &ImportDeclarationSpecifier| {
                matches!(specifier, ImportDeclarationSpecifier::ImportSpecifier(named)
                    if named.import_kind.is_type())
            };
            let names = import.specifiers.as_ref().filter(|names| !names.is_empty());
            import.import_kind.is_type() || names.is_some_and(|names| names.iter().all(is_type))
        }
        Statement::ExportNamedDeclaration(export) => match &export.declaration {
            Some(declaration) => declares_type(declaration),
            None => {
                export.export_kind.is_type()
                    || export.source.is_none() && export.specifiers.is_empty()
            }
        },
        Statement::ExportDefaultDeclaration(export) => match &export.declaration {
            ExportDefaultDeclarationKind::FunctionDeclaration(function) => function.body.is_none(),
            other => matches!(other, ExportDefaultDeclarationKind::TSInterfaceDeclaration(_)),
        },
        _ => statement.as_declaration().is_some_and(declares_type),
    }
}

fn declares_type(declaration: &Declaration) -> bool {
    match declaration {
        Declaration::TSTypeAliasDeclaration(_) | Declaration::TSInterfaceDeclaration(_) => true,
        Declaration::FunctionDeclaration(function) => function.body.is_none(),
        other => other.declare(),
    }
}

struct Eraser<'a, 'd> {
    source: &'a str,
    draft: &'d mut Draft,
    references: References<'a>,
    flaw: Option<Flaw>,
}

impl<'a> Eraser<'a, '_> {
    fn refuse(&mut self, span: Span, message: &str) {
        self.flaw.get_or_insert_with(|| Flaw::new(span.start, message));
    }

    /// If a type ended `span`, the next line could now continue it.
    fn terminate(&mut self, span: Span) {
        if self.draft.is_blank(span.end - 1) {
            self.draft.put(span.end - 1, b';');
        }
    }

    fn modifiers(&mut self, before_name: Span) {
        for modifier in MODIFIERS {
            self.draft.blank_word(before_name, modifier);
        }
    }

    fn member(&mut self, span: Span, key: Span, mark: Option<&str>) {
        self.modifiers(Span::new(span.start, key.start));
        if self.draft.is_blank(span.start) {
            self.draft.put(span.start, b';');
        }
        if let Some(mark) = mark {
            self.draft.blank_word(Span::new(key.end, span.end), mark);
        }
    }

    /// Assigns each parameter that has a modifier to `this`, as soon as there is one.
    fn parameter_properties(&mut self, constructor: &Function<'a>) {
        let properties = constructor.params.items.iter().filter(|param| param.has_modifier());
        let names = properties.filter_map(|param| param.pattern.get_identifier_name());
        let assignments: String = names.map(|name| format!(";this.{name} = {name};")).collect();
        let Some(body) = constructor.body.as_ref().filter(|_| !assignments.is_empty()) else {
            return;
        };
        let super_call = body.statements.iter().find(|statement| {
            matches!(statement, Statement::ExpressionStatement(statement)
                if statement.expression.is_super_call_expression())
        });
        let at = super_call.map_or(body.span.start + 1, |call| call.span().end);
        self.draft.insert(at, assignments);
    }
}

impl<'a> Visit<'a> for Eraser<'a, '_> {
    fn visit_identifier_reference(&mut self, it: &IdentifierReference<'a>) {
        self.references.push((it.name.as_str(), it.span.start));
    }

    fn visit_statement(&mut self, it: &Statement<'a>) {
        if is_type(it) {
            return self.draft.remove(it.span());
        }
        match it {
            Statement::ImportDeclaration(_)
            | Statement::ExportAllDeclaration(_)
            | Statement::TSImportEqualsDeclaration(_) => self.refuse(it.span(), NO_IMPORTS),
            Statement::ExportNamedDeclaration(export) if export.declaration.is_none() => {
                if export.source.is_some() {
                    self.refuse(it.span(), NO_IMPORTS);
                }
            }
            _ => walk::walk_statement(self, it),
        }
        self.terminate(it.span());
    }

    fn visit_import_expression(&mut self, it: &ImportExpression<'a>) {
        self.refuse(it.span, NO_IMPORTS);
    }

    fn visit_ts_module_declaration(&mut self, it: &TSModuleDeclaration<'a>) {
        self.refuse(it.span, "namespaces are not supported; use a plain object");
    }

    fn visit_decorator(&mut self, it: &Decorator<'a>) {
        self.refuse(it.span, "decorators are not supported; call the function instead");
    }

    fn visit_ts_type_annotation(&mut self, it: &TSTypeAnnotation<'a>) {
        self.draft.blank(it.span);
    }

    fn visit_ts_type_parameter_declaration(&mut self, it: &TSTypeParameterDeclaration<'a>) {
        self.draft.blank(it.span);
    }

    fn visit_ts_type_parameter_instantiation(&mut self, it: &TSTypeParameterInstantiation<'a>) {
        self.draft.blank(it.span);
    }

    fn visit_ts_as_expression(&mut self, it: &TSAsExpression<'a>) {
        self.visit_expression(&it.expression);
        self.draft.blank(Span::new(it.expression.span().end, it.span.end));
    }

    fn visit_ts_satisfies_expression(&mut self, it: &TSSatisfiesExpression<'a>) {
        self.visit_expression(&it.expression);
        self.draft.blank(Span::new(it.expression.span().end, it.span.end));
    }

    fn visit_ts_non_null_expression(&mut self, it: &TSNonNullExpression<'a>) {
        self.visit_expression(&it.expression);
        self.draft.blank(Span::new(it.span.end - 1, it.span.end));
    }

    /// The parentheses keep `() => <T>{}` an object.
    fn visit_ts_type_assertion(&mut self, it: &TSTypeAssertion<'a>) {
        self.visit_expression(&it.expression);
        let operand = it.expression.span();
        self.draft.blank(Span::new(it.span.start, operand.start));
        self.draft.put(it.span.start, b'(');
        self.draft.insert(operand.end, ")");
    }

    /// No line may break before `(` or `=>`, so the parentheses move out over the types.
    fn visit_arrow_function_expression(&mut self, it: &ArrowFunctionExpression<'a>) {
        self.visit_formal_parameters(&it.params);
        if let Some(generics) = &it.type_parameters {
            self.draft.blank(Span::new(generics.span.start, it.params.span.start + 1));
            self.draft.put(generics.span.start, b'(');
        }
        if let Some(returned) = &it.return_type {
            self.draft.blank(Span::new(it.params.span.end - 1, returned.span.end));
            self.draft.put(returned.span.end - 1, b')');
        }
        match it.get_expression() {
            Some(body) => self.visit_expression(body),
            None => self.visit_function_body(&it.body),
        }
    }

    fn visit_ts_this_parameter(&mut self, it: &TSThisParameter<'a>) {
        self.draft.blank(it.span);
        let rest = Span::new(it.span.end, self.source.len() as u32);
        if let Some(close) = self.draft.find(rest, ")") {
            self.draft.blank_word(Span::new(it.span.end, close.start), ",");
        }
    }

    fn visit_formal_parameter(&mut self, it: &FormalParameter<'a>) {
        let name = it.pattern.span();
        self.modifiers(Span::new(it.span.start, name.start));
        if it.optional {
            self.draft.blank_word(Span::new(name.end, it.span.end), "?");
        }
        walk::walk_formal_parameter(self, it);
    }

    fn visit_variable_declarator(&mut self, it: &VariableDeclarator<'a>) {
        if it.definite {
            self.draft.blank_word(it.span, "!");
        }
        walk::walk_variable_declarator(self, it);
    }

    fn visit_class(&mut self, it: &Class<'a>) {
        walk::walk_class(self, it);
        if it.r#abstract {
            self.draft.blank_word(it.span, "abstract");
        }
        if !it.implements.is_empty() {
            let parent = it.super_class.as_ref().map(GetSpan::span);
            let named = parent.or(it.id.as_ref().map(GetSpan::span));
            let head = Span::new(named.map_or(it.span.start, |span| span.end), it.body.span.start);
            if let Some(keyword) = self.draft.find(head, "implements") {
                self.draft.blank(Span::new(keyword.start, head.end));
            }
        }
    }

    fn visit_class_element(&mut self, it: &ClassElement<'a>) {
        match it {
            ClassElement::StaticBlock(block) => self.visit_static_block(block),
            ClassElement::MethodDefinition(method) if method.value.body.is_some() => {
                self.member(method.span, method.key.span(), method.optional.then_some("?"));
                self.visit_method_definition(method);
                self.parameter_properties(&method.value);
            }
            ClassElement::PropertyDefinition(field) if !field.declare && !it.is_abstract() => {
                let mark = field.optional.then_some("?").or(field.definite.then_some("!"));
                self.member(field.span, field.key.span(), mark);
                self.visit_property_definition(field);
                self.terminate(field.span);
            }
            ClassElement::AccessorProperty(field) => {
                self.refuse(field.span, "`accessor` fields are not supported; use a plain field");
            }
            _ => self.draft.remove(it.span()),
        }
    }

    /// Each initializer stays where it is, and may use the members before it by name.
    fn visit_ts_enum_declaration(&mut self, it: &TSEnumDeclaration<'a>) {
        let first_reference = self.references.len();
        for value in it.body.members.iter().filter_map(|member| member.initializer.as_ref()) {
            self.visit_expression(value);
        }
        let object = it.id.name;
        self.draft.insert(it.span.start, format!("const {object} = {{}}; {{ let $member = -1;"));
        let mut done = it.span.start;
        for member in &it.body.members {
            let name = member.id.span().source_text(self.source);
            let is_quoted = !matches!(member.id, TSEnumMemberName::Identifier(_));
            let key = if is_quoted { name.into() } else { format!("\"{name}\"") };
            let mut after = match member.initializer.as_ref().map(GetSpan::span) {
                Some(value) => {
                    self.draft.blank(Span::new(done, value.start));
                    self.draft.insert(value.start, "$member = ");
                    done = value.end;
                    String::from(";")
                }
                None => String::from("$member++;"),
            };
            after += &format!(
                "{object}[{key}] = $member; \
                 if (typeof $member == \"number\") {object}[$member] = {key};"
            );
            if self.references[first_reference..].iter().any(|(used, _)| *used == name) {
                after += &format!("const {name} = $member;");
            }
            self.draft.insert(member.span.end, after);
        }
        self.draft.blank(Span::new(done, it.span.end - 1));
    }
}

//! Reads a GraphQL document: its operations, and the fields at the root of each.

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_parser::cst::{self, Definition, Selection, SelectionSet};
use apollo_parser::{Lexer, Parser, TokenKind};

use crate::flaw::{Flaw, printable, quoted, refuse};
use crate::limits;
use crate::steps::Steps;

/// What it costs to look at one selection, of which the parser's tree makes a new node each time.
const SELECTION_STEPS: usize = 100;
/// The longest name of a root field or an operation.
const NAME_BYTES: usize = 256;

#[derive(Debug)]
pub struct Operation {
    /// `query`, `mutation` or `subscription`.
    pub kind: &'static str,
    pub name: Option<String>,
    /// By their own names, not their aliases, and through fragments. `__typename` is left out.
    pub fields: BTreeSet<String>,
}

/// `tokens` is how many the request may still have.
pub fn read(document: &str, tokens: &mut usize, steps: &Steps) -> Result<Vec<Operation>, Flaw> {
    check_tokens(document, tokens)?;
    let tree = Parser::new(document).recursion_limit(limits::DEPTH).parse();
    match tree.errors().next() {
        Some(error) if error.is_limit() => {
            return Err(Flaw::too_large(limits::DEPTH, "levels of nesting"));
        }
        Some(error) => return Err(malformed(error)),
        None => {}
    }
    let (mut operations, mut fragments) = (Vec::new(), HashMap::new());
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => operations.push(operation),
            Definition::FragmentDefinition(fragment) => {
                let name = text(fragment.fragment_name().and_then(|it| it.name()))?;
                if fragments.insert(name.clone(), whole(fragment.selection_set())?).is_some() {
                    return refuse(format!("it defines the fragment {} twice", quoted(&name)));
                }
            }
            _ => return refuse("its document defines part of a schema"),
        }
    }
    if operations.is_empty() {
        return refuse("its document has no operation");
    } else if operations.len() > limits::BATCH {
        return Err(Flaw::too_large(limits::BATCH, "operations in a document"));
    }
    let read = |operation: cst::OperationDefinition| {
        let kind = match operation.operation_type() {
            None => "query",
            Some(kind) if kind.query_token().is_some() => "query",
            Some(kind) if kind.subscription_token().is_some() => "subscription",
            Some(_) => "mutation",
        };
        let name = operation.name().map(|it| text(Some(it))).transpose()?;
        let fields = root_fields(whole(operation.selection_set())?, &fragments, steps)?;
        Ok(Operation { kind, name, fields })
    };
    operations.into_iter().map(read).collect()
}

/// Refuses what lexers end in different places, and so could take for text here and a field there.
fn check_tokens(document: &str, left: &mut usize) -> Result<(), Flaw> {
    let is_odd = |it: char| it.is_control() && !matches!(it, '\t' | '\n' | '\r');
    if document.contains(is_odd) || document.split('\r').skip(1).any(|it| !it.starts_with('\n')) {
        return refuse("its document has a control character, or a carriage return alone");
    }
    for token in Lexer::new(document) {
        let token = token.map_err(|error| malformed(&error))?;
        let too_many = || Flaw::too_large(limits::GRAPHQL_TOKENS, "tokens of GraphQL");
        *left = left.checked_sub(1).ok_or_else(too_many)?;
        let block = token.data().strip_prefix("\"\"\"").and_then(|it| it.strip_suffix("\"\"\""));
        match token.kind() {
            TokenKind::Comment if token.data().contains(['\u{2028}', '\u{2029}']) => {
                return refuse("a comment in its document has a separator of lines");
            }
            TokenKind::StringValue if block.is_some_and(|it| it.contains(['"', '\\'])) => {
                return refuse("a block string in it has a quote or a backslash; use a variable");
            }
            TokenKind::StringValue if block.is_none() && !is_one_string(token.data()) => {
                return refuse("its document is not GraphQL: a string does not end on its line");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether `token` ends at its first quote that is not escaped, and has no line end. The lexer lets
/// one pass as a string's first character.
fn is_one_string(token: &str) -> bool {
    let mut rest = token.bytes().skip(1);
    while let Some(byte) = rest.next() {
        match byte {
            b'"' => return rest.next().is_none() && !token.contains(['\n', '\r']),
            b'\\' => drop(rest.next()),
            _ => {}
        }
    }
    false
}

fn root_fields(
    top: SelectionSet,
    fragments: &HashMap<String, SelectionSet>,
    steps: &Steps,
) -> Result<BTreeSet<String>, Flaw> {
    let (mut fields, mut spread, mut sets) = (BTreeSet::new(), HashSet::new(), vec![top]);
    while let Some(set) = sets.pop() {
        for selection in set.selections() {
            steps.spend(SELECTION_STEPS)?;
            match selection {
                Selection::Field(field) => {
                    let name = text(field.name())?;
                    steps.spend(SELECTION_STEPS * name.len() / 16)?;
                    fields.insert(name);
                }
                Selection::InlineFragment(inline) => sets.push(whole(inline.selection_set())?),
                Selection::FragmentSpread(used) => {
                    let name = text(used.fragment_name().and_then(|it| it.name()))?;
                    let Some(fragment) = fragments.get(&name) else {
                        return refuse(format!(
                            "it does not define the fragment {}",
                            quoted(&name)
                        ));
                    };
                    sets.extend(spread.insert(name).then(|| fragment.clone()));
                }
            }
        }
    }
    fields.remove("__typename");
    Ok(fields)
}

fn text(name: Option<cst::Name>) -> Result<String, Flaw> {
    match whole(name.and_then(|it| it.ident_token()))?.text() {
        name if name.len() > NAME_BYTES => Err(Flaw::too_large(NAME_BYTES, "bytes in a name")),
        name => Ok(name.to_owned()),
    }
}

/// A part that the grammar requires, which the parser's tree may yet lack.
fn whole<T>(part: Option<T>) -> Result<T, Flaw> {
    part.ok_or_else(|| Flaw::new("its document is not GraphQL: a part is missing"))
}

fn malformed(error: &apollo_parser::Error) -> Flaw {
    let (message, at) = (printable(error.message()), error.index());
    Flaw::new(format!("its document is not GraphQL: {message}, at byte {at}"))
}

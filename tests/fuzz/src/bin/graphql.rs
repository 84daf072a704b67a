//! A document, a body or a query. A document that passes holds only the allowed operation and field
//! for another parser too, if that can read it.

#![no_main]

use std::sync::LazyLock;

use caisson_fuzz::Step;
use caisson_fuzz::content::{judge, rule};
use caisson_policy::ContentRule;
use graphql_parser::query::{Definition, Document, OperationDefinition, Selection, parse_query};

static RULE: LazyLock<ContentRule> =
    LazyLock::new(|| rule("graphql = { fields = ['viewer'] }").unwrap());

fn assert_only_viewer<'a>(document: &Document<'a, &'a str>) {
    let (mut sets, mut spread) = (Vec::new(), Vec::new());
    for definition in &document.definitions {
        match definition {
            Definition::Operation(OperationDefinition::SelectionSet(set)) => sets.push(set),
            Definition::Operation(OperationDefinition::Query(it)) => sets.push(&it.selection_set),
            Definition::Operation(other) => panic!("{other} passed"),
            Definition::Fragment(_) => {}
        }
    }
    while let Some(set) = sets.pop() {
        for selection in &set.items {
            match selection {
                Selection::Field(field) => assert!(matches!(field.name, "viewer" | "__typename")),
                Selection::InlineFragment(inline) => sets.push(&inline.selection_set),
                Selection::FragmentSpread(used) if spread.contains(&used.fragment_name) => {}
                Selection::FragmentSpread(used) => {
                    spread.push(used.fragment_name);
                    sets.extend(document.definitions.iter().filter_map(|it| match it {
                        Definition::Fragment(it) if it.name == used.fragment_name => {
                            Some(&it.selection_set)
                        }
                        _ => None,
                    }));
                }
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut step = Step(input);
    let form = step.choose(&["document", "body", "query"]);
    let text = String::from_utf8_lossy(step.0);
    match form {
        "body" => drop(judge(&RULE, "", step.0)),
        "query" => drop(judge(&RULE, &text, b"")),
        _ => {
            let body = serde_json::json!({ "query": text }).to_string();
            if judge(&RULE, "", body.as_bytes()).denial.is_none()
                && let Ok(document) = parse_query::<&str>(&text)
            {
                assert_only_viewer(&document);
            }
        }
    }
});

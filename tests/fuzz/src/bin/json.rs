//! A body, and then tests to make of it. What passes a fixed rule is what that rule means, also to a
//! parser that keeps the last of two keys and ignores case.

#![no_main]

use std::sync::LazyLock;

use caisson_fuzz::content::{judge, rule};
use caisson_fuzz::steps;
use caisson_policy::ContentRule;
use serde_json::Value;

static RULE: LazyLock<ContentRule> = LazyLock::new(|| {
    let tests = "json = [
      { at = '/model', one_of = ['small'] },
      { at = '/n', max = 4, optional = true },
      { at = '/**/url', absent = true },
    ]";
    rule(tests).unwrap()
});

fn has_url(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_url),
        Value::Object(all) => {
            all.iter().any(|(key, it)| key.eq_ignore_ascii_case("url") || has_url(it))
        }
        _ => false,
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut steps = steps(input);
    let body = steps.next().unwrap().0;
    if judge(&RULE, "", body).denial.is_none() {
        let value: Value = serde_json::from_slice(body).unwrap();
        assert!(value["model"] == "small" && !has_url(&value));
        for (key, value) in value.as_object().unwrap() {
            match &*key.to_lowercase() {
                "model" => assert_eq!(value, "small"),
                "n" => assert!(value.is_null() || value.as_f64().unwrap() <= 4.0),
                _ => {}
            }
        }
    }
    for tests in steps.filter_map(|step| str::from_utf8(step.0).ok()) {
        rule(&format!("json = [{tests}]")).map(|rule| judge(&rule, "", body));
    }
});

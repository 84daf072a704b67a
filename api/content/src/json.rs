//! The rule `json`: tests of the values in a body.

use std::cmp::Ordering;

use caisson_policy::{Inspection, JsonTest};
use regex_lite::{Regex, RegexBuilder};
use serde_json::{Number, Value};

use crate::document::Json;
use crate::flaw::{Flaw, allows, printable, quoted, refuse};
use crate::head;
use crate::pointer::{Place, Pointer};
use crate::steps::Steps;

/// The sizes that an expression is tried at, up to the most that a policy allows.
const PATTERN_SIZES: [usize; 5] = [1 << 10, 4 << 10, 32 << 10, 256 << 10, 2 << 20];
/// The least that one state of a compiled expression takes.
const STATE_BYTES: usize = 32;

/// Makes each of `tests`. With no body, no value is there.
pub fn check(
    tests: &[JsonTest],
    head: &Inspection,
    body: Option<&Json<'_>>,
    steps: &Steps,
) -> Result<(), Flaw> {
    for spec in tests {
        let mut test = Test { spec, steps, pattern: None, not_pattern: None };
        let (is_there, what) = match (&spec.header, &spec.at) {
            (Some(name), _) => (test.of_header(head, name)?, name),
            (None, Some(at)) => {
                steps.spend(at.len())?;
                let mut each =
                    |value: &Json<'_>, place: &Place<'_>| test.of_value(value, &|| place.shown());
                let is_there = body.map(|body| Pointer::new(at).visit(body, steps, &mut each));
                (is_there.transpose()? == Some(true), at)
            }
            (None, None) => continue,
        };
        if !is_there && !spec.optional && !spec.absent {
            let what = if what.is_empty() { "a body".to_owned() } else { quoted(what) };
            return refuse(format!("it lacks {what}, which the rule requires"));
        }
    }
    Ok(())
}

/// One entry of `json`. Its expressions are compiled at their first use.
struct Test<'a> {
    spec: &'a JsonTest,
    steps: &'a Steps,
    pattern: Option<Pattern>,
    not_pattern: Option<Pattern>,
}

impl Test<'_> {
    /// Tests each item of a header that is a list, and tells whether there is one.
    fn of_header(&mut self, head: &Inspection, name: &str) -> Result<bool, Flaw> {
        self.steps.spend(head.headers.iter().map(|(name, _)| name.len()).sum())?;
        let mut is_there = false;
        for item in head::values(head, name).flat_map(|value| value.split(',')).map(str::trim) {
            self.steps.read(item)?;
            if !item.is_empty() {
                is_there = true;
                self.of_value(&Json::Text(item.into()), &|| {
                    format!("the header {}", quoted(name))
                })?;
            }
        }
        Ok(is_there)
    }

    fn of_value(&mut self, value: &Json<'_>, place: &dyn Fn() -> String) -> Result<(), Flaw> {
        match self.objection(value)? {
            Some(objection) => refuse(format!("{} {objection}", place())),
            None => Ok(()),
        }
    }

    fn objection(&mut self, value: &Json<'_>) -> Result<Option<String>, Flaw> {
        let spec = self.spec;
        if spec.optional && *value == Json::Null {
            return Ok(None);
        } else if spec.absent {
            return Ok(Some("is there, and the rule forbids it".to_owned()));
        }
        if let Some(allowed) = &spec.one_of {
            self.steps
                .spend(allowed.iter().map(|it| 1 + it.as_str().map_or(0, str::len) / 8).sum())?;
            if !allowed.iter().any(|it| is_equal(value, it)) {
                let plain = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
                let allowed: Vec<_> = allowed.iter().map(plain).collect();
                return Ok(Some(format!("is {}, and the rule {}", shown(value), allows(&allowed))));
            }
        }
        let of_text =
            spec.pattern.is_some() || spec.not_pattern.is_some() || spec.starts_with.is_some();
        let of_number = spec.min.is_some() || spec.max.is_some();
        match (value, &spec.only_keys) {
            (Json::Text(text), _) if of_text => self.of_text(text),
            (Json::Number(number), _) if of_number => Ok(self.of_number(number)),
            (Json::Object(members), Some(known)) => {
                let size: usize = known.iter().map(|it| 1 + it.len() / 8).sum();
                self.steps.spend(members.len().saturating_mul(size))?;
                let unknown = members.iter().find(|(key, _)| !known.iter().any(|it| it == key));
                Ok(unknown.map(|(key, _)| {
                    format!("has the key {}, which the rule does not list", quoted(key))
                }))
            }
            _ => {
                let kinds = [
                    (of_text, "a string"),
                    (of_number, "a number"),
                    (spec.only_keys.is_some(), "an object"),
                ];
                let kinds: Vec<_> = kinds.into_iter().filter(|it| it.0).map(|it| it.1).collect();
                Ok((!kinds.is_empty()).then(|| format!("is not {}", kinds.join(" or "))))
            }
        }
    }

    fn of_text(&mut self, text: &str) -> Result<Option<String>, Flaw> {
        let Self { spec, steps, pattern, not_pattern } = self;
        if let Some(start) = &spec.starts_with {
            steps.read(start)?;
            if !text.starts_with(start) {
                return Ok(Some(format!("does not start with {}", quoted(start))));
            }
        }
        for (source, compiled, must_match, verb) in [
            (&spec.pattern, pattern, true, "allows only"),
            (&spec.not_pattern, not_pattern, false, "forbids"),
        ] {
            let Some(source) = source else { continue };
            let compiled = match compiled {
                Some(compiled) => compiled,
                None => compiled.insert(Pattern::new(source, !must_match, steps)?),
            };
            steps.spend(compiled.states.saturating_mul(text.len() + 1))?;
            if compiled.regex.is_match(text) != must_match {
                let (text, source) = (quoted(text), quoted(source));
                return Ok(Some(format!("is {text}, and the rule {verb} what matches {source}")));
            }
        }
        Ok(None)
    }

    fn of_number(&self, number: &Number) -> Option<String> {
        let bounds = [
            (&self.spec.min, Ordering::Less, "least"),
            (&self.spec.max, Ordering::Greater, "most"),
        ];
        bounds.into_iter().find_map(|(bound, beyond, word)| {
            let bound = bound.as_ref().filter(|bound| compare(number, bound) == beyond)?;
            Some(format!("is {number}, and the rule allows at {word} {bound}"))
        })
    }
}

/// An expression that must match a whole string.
struct Pattern {
    regex: Regex,
    /// No fewer than it has, each of which may be tried on each byte.
    states: usize,
}

impl Pattern {
    /// In one that `forbids`, `.` is a line end too, or a string with one would slip past.
    fn new(source: &str, forbids: bool, steps: &Steps) -> Result<Self, Flaw> {
        let whole = format!("^(?:{source})$");
        for size in PATTERN_SIZES {
            steps.spend(size + whole.len() * STATE_BYTES)?;
            let mut builder = RegexBuilder::new(&whole);
            if let Ok(regex) = builder.size_limit(size).dot_matches_new_line(forbids).build() {
                return Ok(Self { regex, states: size / STATE_BYTES });
            }
        }
        refuse(format!("the rule's expression {} cannot be compiled", quoted(source)))
    }
}

/// Whole numbers are compared exactly, since a float cannot tell large ids apart.
fn compare(a: &Number, b: &Number) -> Ordering {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => a.as_f64().partial_cmp(&b.as_f64()).unwrap_or(Ordering::Greater),
    }
}

fn is_equal(value: &Json<'_>, allowed: &Value) -> bool {
    /// From here up, one float stands for several whole numbers.
    const INEXACT: f64 = 9_007_199_254_740_992.0;
    match (value, allowed) {
        (Json::Bool(value), Value::Bool(allowed)) => value == allowed,
        (Json::Text(value), Value::String(allowed)) => value == allowed,
        (Json::Number(value), Value::Number(allowed)) => {
            let is_exact = !value.is_f64() || value.as_f64().is_some_and(|it| it.abs() < INEXACT);
            is_exact && compare(value, allowed) == Ordering::Equal
        }
        _ => false,
    }
}

fn shown(value: &Json<'_>) -> String {
    match value {
        Json::Null => "null".to_owned(),
        Json::Bool(value) => value.to_string(),
        Json::Number(value) => printable(&value.to_string()),
        Json::Text(text) => quoted(text),
        Json::List(_) => "a list".to_owned(),
        Json::Object(_) => "an object".to_owned(),
    }
}

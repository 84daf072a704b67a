//! The verdict on what one request says.

use caisson_policy::{ContentRule, Denial, Inspected, Inspection, Subject};

use crate::document::Json;
use crate::flaw::{Flaw, printable, refuse};
use crate::steps::Steps;
use crate::{graphql, head, json, limits, mcp, push};

/// Judges the request that has `head` and `body` by each of the rules in `head`.
pub fn judge(head: &Inspection, body: &[u8]) -> Inspected {
    let mut request =
        Request { head, steps: Steps::default(), subjects: Vec::new(), filters: false };
    let denial = head.rules.iter().find_map(|rule| {
        let Flaw { reason, text } = request.check(rule, body).err()?;
        let advice = match rule.label.starts_with("grants[") && rule.json.is_some() {
            true => "; a grant's `models`, `features` and `betas` open more",
            false => "",
        };
        let detail = format!("{} refuses this request: {text}{advice}", printable(&rule.label));
        Some(Denial { reason, detail, rule: Some(rule.label.clone()) })
    });
    let subject = Subject::join(&request.subjects, limits::SUBJECT_BYTES);
    Inspected { filters: request.filters && denial.is_none(), subject, denial }
}

struct Request<'a> {
    head: &'a Inspection,
    steps: Steps,
    subjects: Vec<Subject>,
    /// Whether the response may list what an MCP server has.
    filters: bool,
}

impl Request<'_> {
    fn check(&mut self, rule: &ContentRule, body: &[u8]) -> Result<(), Flaw> {
        let (head, tests) = (self.head, rule.json.as_deref().unwrap_or_default());
        // A request has several rules only if its path was spelled to slip past some.
        self.steps.spend(body.len())?;
        if let Some(refs) = &rule.push {
            return push::check(refs, head, body, &self.steps);
        }
        let from_query;
        let body = match (body, &rule.mcp, &rule.graphql) {
            ([], Some(_), _) => return self.check_bodiless_mcp(),
            ([], None, None) => return json::check(tests, head, None, &self.steps),
            ([], None, Some(_)) => {
                from_query = graphql::from_query(head)?;
                &from_query
            }
            _ => {
                check_head(rule, head)?;
                body
            }
        };
        let body = Json::parse(body)?;
        // So that a batch cannot hide a message from the tests.
        let is_rpc = rule.mcp.is_some() || rule.graphql.is_some();
        let messages = if is_rpc { body.batch()? } else { std::slice::from_ref(&body) };

        if let Some(spec) = &rule.mcp {
            self.subjects = messages.iter().flat_map(mcp::subject).collect();
            self.filters = messages.iter().any(mcp::is_listing);
            messages.iter().try_for_each(|it| mcp::check(spec, head, it, &self.steps))?;
        }
        if let Some(spec) = &rule.graphql {
            let operations = graphql::operations(messages, &self.steps)?;
            let verdict =
                operations.iter().try_for_each(|it| graphql::check(spec, it, &self.steps));
            self.subjects = operations.into_iter().map(subject_of).collect();
            verdict?;
        }
        if let Some(model) = body.get("model").and_then(Json::as_str).filter(|_| !is_rpc) {
            self.subjects.push(Subject::Model(model.to_owned()));
        }
        messages.iter().try_for_each(|it| json::check(tests, head, Some(it), &self.steps))
    }

    /// A GET opens the server's stream, on which any answer may come. A DELETE ends a session.
    fn check_bodiless_mcp(&mut self) -> Result<(), Flaw> {
        self.filters = self.head.method == "GET";
        let names_call = ["mcp-method", "mcp-name"].map(|it| head::values(self.head, it).count());
        match &*self.head.method {
            "GET" | "DELETE" if names_call == [0, 0] => Ok(()),
            _ => refuse("it holds no message of MCP"),
        }
    }
}

/// Checks the head of a request that has a body.
fn check_head(rule: &ContentRule, head: &Inspection) -> Result<(), Flaw> {
    let is_rpc = rule.mcp.is_some() || rule.graphql.is_some();
    // A server may ignore such a body, and answer the request as if it had none.
    if is_rpc && head.method != "POST" {
        return refuse("it has a body, and is not a POST");
    } else if rule.graphql.is_some() && !head.query.is_empty() {
        return refuse(
            "it has both a body and a query, and servers differ on which counts; leave the query \
             out, or drop it with query = false",
        );
    }
    head::check_is_json(head)
}

fn subject_of(graphql::Operation { kind, name, fields }: graphql::Operation) -> Subject {
    Subject::Operation { kind: kind.to_owned(), name, fields: fields.into_iter().collect() }
}

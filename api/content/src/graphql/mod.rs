//! The rule `graphql`: which kinds of operation a request may hold, and which of their root fields.

mod operations;
mod request;

use caisson_policy::GraphqlSpec;
pub use operations::Operation;
pub use request::{from_query, operations};

use crate::flaw::{Flaw, allows, quoted, refuse};
use crate::steps::Steps;

pub fn check(spec: &GraphqlSpec, operation: &Operation, steps: &Steps) -> Result<(), Flaw> {
    let Operation { kind, fields, .. } = operation;
    if !spec.operations.iter().any(|it| it == kind) {
        return refuse(format!(
            "it holds a {kind}, and `graphql.operations` {}",
            allows(&spec.operations)
        ));
    }
    let Some(allowed) = &spec.fields else { return Ok(()) };
    for field in fields {
        steps.match_all(allowed, field)?;
        if !allowed.iter().any(|glob| caisson_policy::matches_stars(glob, field)) {
            let (field, allowed) = (quoted(field), allows(allowed));
            return refuse(format!("its {kind} selects {field}, and `graphql.fields` {allowed}"));
        }
    }
    Ok(())
}

//! One line of the report.

use caisson_service::doctor::Layer;
use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    /// What was found. After a failure it ends with the remedy.
    pub detail: String,
    /// The word for a failure.
    #[serde(skip)]
    pub otherwise: &'static str,
}

impl Check {
    pub fn of(name: &str, otherwise: &'static str, outcome: Result<String, impl ToString>) -> Self {
        let ok = outcome.is_ok();
        Self {
            name: name.into(),
            ok,
            detail: outcome.unwrap_or_else(|why| why.to_string()),
            otherwise,
        }
    }

    pub fn of_layer(Layer { name, active, detail }: Layer) -> Self {
        Self { name: format!("jail: {name}"), ok: active, detail, otherwise: "missing" }
    }
}

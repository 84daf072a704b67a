//! `/openapi.json`: what the routes declare, and what holds for all of them.

use std::collections::HashSet;

use caisson_model::wire::{Piece, Problem};
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use crate::problem;
use crate::routes::routes;

#[derive(OpenApi)]
#[openapi(info(title = "caisson"), components(schemas(Piece, Problem)))]
struct Common;

pub fn document() -> Value {
    let mut document = json!(Common::openapi().merge_from(routes().into_openapi()));
    document["components"]["securitySchemes"] =
        json!({ "token": { "type": "http", "scheme": "bearer" } });
    document["security"] = json!([{ "token": [] }]);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            complete(path, method, operation);
        }
    }
    document
}

/// The routes that declare no query, each as `METHOD PATH`.
pub(crate) fn without_query() -> HashSet<String> {
    let mut routes = HashSet::new();
    for (path, item) in document()["paths"].as_object().into_iter().flatten() {
        for (method, operation) in item.as_object().into_iter().flatten() {
            if operation["parameters"]
                .as_array()
                .into_iter()
                .flatten()
                .all(|it| it["in"] != "query")
            {
                routes.insert(format!("{} {path}", method.to_uppercase()));
            }
        }
    }
    routes
}

fn complete(path: &str, method: &str, operation: &mut Value) {
    let parameter = |place: &str, name: &str| json!({ "in": place, "name": name, "required": place == "path", "schema": { "type": "string" } });
    let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = in_path.map(|name| parameter("path", name)).collect();
    parameters.extend((method == "post").then(|| parameter("header", "Idempotency-Key")));
    parameters.extend(operation["parameters"].as_array().into_iter().flatten().cloned());
    operation["parameters"] = parameters.into();

    let schema = json!({ "schema": { "$ref": "#/components/schemas/Problem" } });
    let content = Map::from_iter([(problem::MEDIA_TYPE.into(), schema)]);
    operation["responses"]["default"] = json!({ "description": "A failure", "content": content });
    for response in operation["responses"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        if response["description"].as_str().is_none_or(str::is_empty) {
            response["description"] = "Done".into();
        }
    }
}

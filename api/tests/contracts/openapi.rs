//! The HTTP API's contract: what each route takes and gives. A schema's name is no part of it.

use serde_json::{Value, json};

use super::{Contract, assert_kept};

struct Reader<'a> {
    document: &'a Value,
    contract: Contract,
}

impl Reader<'_> {
    fn operation(&mut self, at: &str, operation: &Value) {
        self.offer(at.into());
        for parameter in items(&operation["parameters"]) {
            let name = format!("{} {}", text(&parameter["in"]), text(&parameter["name"]));
            if parameter["required"] == true {
                self.demand(at, format!("needs {name}"));
            }
            self.schema(&format!("{at} {name}"), &parameter["schema"], true);
        }
        if operation["requestBody"]["required"] == true {
            self.demand(at, "needs a body".into());
        }
        for (media, content) in fields(&operation["requestBody"]["content"]) {
            self.schema(&format!("{at} takes {media} "), &content["schema"], true);
        }
        for (status, response) in fields(&operation["responses"]) {
            self.offer(format!("{at} {status}"));
            for (media, content) in fields(&response["content"]) {
                self.schema(&format!("{at} {status} {media} "), &content["schema"], false);
            }
        }
    }

    /// A request may come to allow more, and a response to guarantee more.
    fn schema(&mut self, at: &str, schema: &Value, is_request: bool) {
        self.offer(at.into());
        for (keyword, value) in fields(schema) {
            match keyword.as_str() {
                "$ref" => {
                    self.schema(at, self.document.pointer(&text(value)[1..]).unwrap(), is_request);
                }
                "allOf" | "oneOf" => items(value).for_each(|it| self.schema(at, it, is_request)),
                "properties" => fields(value).for_each(|(name, field)| {
                    self.schema(&format!("{at}.{name}"), field, is_request);
                }),
                "items" | "additionalProperties" if value.is_object() => {
                    self.schema(&format!("{at}[]"), value, is_request);
                }
                "type" if !is_request => {
                    items(value).for_each(|it| self.demand(at, format!("may be {it}")));
                }
                "required" | "minimum" | "maximum" | "maxLength" | "maxItems" if is_request => {
                    items(value).for_each(|it| self.demand(at, format!("{keyword} {it}")));
                }
                "type" | "required" | "enum" => {
                    items(value).for_each(|it| self.offer(format!("{at} {keyword} {it}")));
                }
                // An object's default is those of its fields.
                "default" if is_request && !value.is_object() => {
                    self.offer(format!("{at} default {value}"));
                }
                _ => {}
            }
        }
    }

    fn offer(&mut self, offer: String) {
        self.contract.offers.insert(offer);
    }

    fn demand(&mut self, offer: &str, demand: String) {
        self.contract.demands.insert((offer.into(), demand));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// One value stands for a list of one.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter(|it| !it.is_null())
}

fn read(document: &str) -> Contract {
    let document: &Value = &serde_json::from_str(document).unwrap();
    let mut reader = Reader { document, contract: Contract::default() };
    for (path, methods) in fields(&document["paths"]) {
        for (method, operation) in fields(methods) {
            reader.operation(&format!("{method} {path}"), operation);
        }
    }
    reader.contract
}

#[test]
fn the_http_api_keeps_its_contract() {
    let current = format!("{:#}\n", caisson_http::document());
    assert_kept("openapi.json", &current, read);
}

#[test]
fn each_kind_of_break_is_found_and_an_addition_is_none() {
    let body = json!({ "content": { "json": { "schema": { "$ref": "#/Job" } } } });
    let old = json!({
        "paths": { "/": { "put": { "requestBody": body, "responses": { "200": body } } } },
        "Job": { "required": ["id"], "properties": {
            "id": { "type": "string" }, "state": { "enum": ["on"] }, "size": { "default": 1 },
        } },
    });
    let old = old.to_string();
    for (before, after, breaks) in [
        (r#""properties":{"#, r#""properties":{"new":{"required":["a"]},"#, &[][..]),
        (r#""on""#, r#""on","off""#, &[]),
        ("Job", "Task", &[]),
        (
            r#""on""#,
            r#""up""#,
            &[
                r#"gone: put / 200 json .state enum "on""#,
                r#"gone: put / takes json .state enum "on""#,
            ],
        ),
        (r#""default":1"#, r#""default":2"#, &["gone: put / takes json .size default 1"]),
        (r#"["id"]"#, "[]", &[r#"gone: put / 200 json  required "id""#]),
        (r#"["id"]"#, r#"["id","size"]"#, &[r#"new: put / takes json  required "size""#]),
        (r#""string""#, r#"["string","null"]"#, &[r#"new: put / 200 json .id may be "null""#]),
        (
            r#""put":{"#,
            r#""put":{"parameters":[{"in":"query","name":"a","required":true}],"#,
            &["new: put / needs query a"],
        ),
    ] {
        assert_eq!(read(&old).breaks(&read(&old.replace(before, after))), breaks, "{after}");
    }
    for name in ["\"put\"", "\"200\"", "\"state\"", "\"requestBody\""] {
        assert!(!read(&old).breaks(&read(&old.replace(name, "\"other\""))).is_empty(), "{name}");
    }
}

#[test]
fn each_reason_in_the_document_is_one_that_is_sent() {
    let document = caisson_http::document();
    let words = &document["components"]["schemas"]["Reason"]["enum"];
    let reasons: Vec<caisson_policy::Reason> = serde_json::from_value(words.clone()).unwrap();
    assert!(reasons.contains(&caisson_policy::Reason::HostNotAllowed));
}

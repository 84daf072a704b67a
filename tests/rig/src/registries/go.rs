//! A Go module proxy.

use super::{BINARY, JSON, zip};
use crate::Site;

/// Publishes `module` at the proxy `index`, which redirects to a signed URL on `files` for its ZIP.
/// Its package `MODULE/greet` has a constant `Greeting`.
pub fn go(site: &Site, index: &str, files: &str, module: &str) {
    let escape = |it: char| match it.is_ascii_uppercase() {
        true => format!("!{}", it.to_ascii_lowercase()),
        false => it.to_string(),
    };
    let folder = format!("{index}/{}/@v", module.chars().map(escape).collect::<String>());
    let manifest = format!("module {module}\n\ngo 1.19\n");
    let source = format!("package greet\n\nconst Greeting = \"hello from {module}\"\n");
    site.put(&format!("{folder}/list"), BINARY, "v1.0.0\n");
    site.put(&format!("{folder}/v1.0.0.info"), JSON, r#"{"Version": "v1.0.0"}"#);
    site.put(&format!("{folder}/v1.0.0.mod"), BINARY, manifest.clone());
    let path = |file| format!("{module}@v1.0.0/{file}");
    let archive = zip(&[(path("go.mod"), manifest), (path("greet/greet.go"), source)]);
    let signed = format!("{files}/{}.zip?signature=s", super::sha256(&archive));
    let redirect = http::Response::builder().status(302).header("location", &signed);
    site.answer(&format!("{}/v1.0.0.zip", folder.replace('!', "%21")), redirect, "");
    site.answer(&signed, http::Response::builder(), archive);
}

//! Checks that a request's head has the server read its body as JSON in UTF-8, and as nothing else.

use caisson_policy::Inspection;

use crate::flaw::{Flaw, quoted, refuse};

/// What follows `application/`, beside a vendor's `vnd.NAME+json`.
const JSON_TYPES: [&str; 7] = [
    "json",
    "json-patch+json",
    "json-rpc",
    "ld+json",
    "merge-patch+json",
    "x-amz-json-1.0",
    "x-amz-json-1.1",
];

/// The value of each header that a server could take for `name`. CGI reads `_` as `-`, and PHP `.`.
pub fn values<'a>(head: &'a Inspection, name: &'a str) -> impl Iterator<Item = &'a str> {
    let plain = |byte: u8| if b"_.".contains(&byte) { b'-' } else { byte.to_ascii_lowercase() };
    let is_named = move |given: &str| given.bytes().map(plain).eq(name.bytes().map(plain));
    head.headers.iter().filter(move |(given, _)| is_named(given)).map(|(_, value)| value.trim())
}

/// Under another type the same bytes can be a form: `{"a": "&model=other&"}`.
pub fn check_is_json(head: &Inspection) -> Result<(), Flaw> {
    if let Some(coding) =
        values(head, "content-encoding").find(|it| !it.eq_ignore_ascii_case("identity"))
    {
        return refuse(format!("its body is encoded as {}; send it plain", quoted(coding)));
    }
    let is_given = head.headers.iter().any(|(name, _)| name == "content-type");
    match values(head, "content-type").collect::<Vec<_>>()[..] {
        _ if !is_given => refuse(
            "it would be sent with no Content-Type; send `application/json`, and if the rule has \
             `headers`, list that header",
        ),
        [kind] if is_json(kind) => Ok(()),
        [kind] => refuse(format!(
            "its Content-Type is {}; send `application/json`, in UTF-8",
            quoted(kind)
        )),
        _ => refuse("it has more than one Content-Type"),
    }
}

fn is_json(content_type: &str) -> bool {
    let content_type = content_type.to_ascii_lowercase();
    let mut parts = content_type.split(';').map(|part| part.trim_matches([' ', '\t']));
    let is_vendors = |kind: &str| {
        let name = kind.strip_prefix("vnd.").and_then(|it| it.strip_suffix("+json"));
        // Some servers choose a parser by a word anywhere in the type.
        name.is_some_and(|name| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
                && !["urlencoded", "form-data", "multipart", "yaml", "xml"]
                    .iter()
                    .any(|word| name.contains(word))
        })
    };
    let kind = parts.next().and_then(|it| it.strip_prefix("application/"));
    kind.is_some_and(|kind| JSON_TYPES.contains(&kind) || is_vendors(kind))
        && parts.all(|it| matches!(it, "" | "charset=utf-8" | "charset=\"utf-8\"" | "charset=utf8"))
}

//! A Hugging Face hub.

use http::Response;
use serde_json::json;

use super::{JSON, sha256};
use crate::Site;

/// Publishes the model `name`, or the data set if that starts with `datasets/`. It has the file
/// `greeting`, which `hub` serves from its cache, and `weights.bin`, which is at a signed URL on
/// `files`. They are listed on two pages.
pub fn huggingface(site: &Site, hub: &str, files: &str, name: &str) {
    let typed =
        if name.starts_with("datasets/") { name.to_owned() } else { format!("models/{name}") };
    let (api, commit) = (format!("{hub}/api/{typed}"), &sha256(name.as_bytes())[..40]);
    let info = json!({ "id": name.trim_start_matches("datasets/"), "sha": commit }).to_string();
    site.put(&api, JSON, info.clone());
    site.put(&format!("{api}/revision/main"), JSON, info);

    let cached = format!("/api/resolve-cache/{typed}/{commit}/greeting?etag=1");
    let (first_page, signed) =
        (format!("{api}/tree/{commit}"), format!("{files}/{commit}?signature=s"));
    let second_page = format!("{first_page}?recursive=true&cursor=c2Vjb25k");
    for (file, content, location, page) in [
        ("greeting", format!("hello from {name}\n"), &cached, &first_page),
        ("weights.bin", "weights\n".into(), &signed, &second_page),
    ] {
        let hash = sha256(content.as_bytes());
        let head = || {
            Response::builder()
                .header("x-repo-commit", commit)
                .header("etag", format!("\"{hash}\""))
        };
        for revision in ["main", commit] {
            let redirect = head().status(302).header("location", location);
            let redirect = redirect.header("x-linked-size", content.len());
            site.answer(&format!("{hub}/{name}/resolve/{revision}/{file}"), redirect, "");
        }
        let entry =
            json!([{ "type": "file", "path": file, "size": content.len(), "oid": &hash[..40] }]);
        let link = (*page == first_page).then(|| format!("<{second_page}>; rel=\"next\""));
        let listing =
            link.into_iter().fold(Response::builder(), |it, link| it.header("link", link));
        site.answer(page, listing, entry.to_string());
        let origin = if location.starts_with('/') { hub } else { "" };
        site.answer(
            &format!("{origin}{location}"),
            head().header("content-length", content.len()),
            content,
        );
    }
}

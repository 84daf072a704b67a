//! Serves the embedded files.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::get;

/// Each file's path, media type and content, from `build.rs`.
static FILES: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

pub(crate) fn routes() -> Router {
    // Every address in the pages is relative, so that a proxy may serve the daemon under a path.
    let mut router = Router::new().route("/console/", get(async || Redirect::to("../console")));
    for &(name, media_type, content) in FILES {
        let path =
            if name == "index.html" { "/console".into() } else { format!("/console/{name}") };
        router = router.route(&path, get(async move || ([(CONTENT_TYPE, media_type)], content)));
    }
    router
}

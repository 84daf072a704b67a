//! The unary calls of the service `filesystem.Filesystem`.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use caisson_http::extract::Input;
use caisson_http::problem::Answer;
use caisson_model::{Code, Error, FileKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::connect::Fault;
use crate::entries::Describer;
use crate::front::Front;
use crate::guest::{Visit, join};

/// The longest answer to `ListDir`: about 250,000 files.
const MAX_LISTING_BYTES: usize = 64 << 20;

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/filesystem.Filesystem/Stat", post(stat))
        .route("/filesystem.Filesystem/ListDir", post(list))
        .route("/filesystem.Filesystem/MakeDir", post(make_dir))
        .route("/filesystem.Filesystem/Move", post(rename))
        .route("/filesystem.Filesystem/Remove", post(remove))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    path: String,
    depth: u32,
}

async fn entry(visit: &Visit, path: &str) -> Result<Json<Value>> {
    Ok(Json(json!({ "entry": Describer::one(&visit.files, path).await? })))
}

async fn stat(visit: Visit, Input(place): Input<Place>) -> Answer<Json<Value>> {
    Ok(entry(&visit, &visit.resolve(&place.path).await?).await?)
}

/// Each folder comes before what it holds. Links to folders are not entered.
async fn list(visit: Visit, Input(place): Input<Place>) -> Answer<Response> {
    let root = visit.resolve(&place.path).await?;
    let mut open = vec![(visit.files.list(&root).await?.into_iter(), root)];
    let mut describer = Describer::new(&visit.files).await?;
    // Text takes a tenth of the memory that a tree of values would.
    let (mut entries, mut waiting) = (String::new(), 0);
    while let Some((files, folder)) = open.last_mut() {
        let Some(file) = files.next() else {
            open.pop();
            continue;
        };
        let path = join(folder, &file.name);
        entries += if entries.is_empty() { "" } else { "," };
        entries += &describer.describe(&path, &file).await.to_string();
        if file.kind == FileKind::Dir && open.len() < place.depth as usize {
            match visit.files.list(&path).await {
                Err(error) if error.code() == Code::NotFound => {}
                Err(error) => return Err(error.into()),
                Ok(files) => {
                    let text = |it: &caisson_model::FileInfo| {
                        it.name.len() + it.target.as_ref().map_or(0, String::len)
                    };
                    waiting += files.iter().map(|it| size_of_val(it) + text(it)).sum::<usize>();
                    open.push((files.into_iter(), path));
                }
            }
        }
        if entries.len().max(waiting) > MAX_LISTING_BYTES {
            let limit = MAX_LISTING_BYTES >> 20;
            let message = format!("the list of files is over {limit} MiB; ask for less depth");
            return Err(Error::new(Code::TooLarge, message).into());
        }
    }
    let body = format!(r#"{{"entries":[{entries}]}}"#);
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

async fn make_dir(visit: Visit, Input(place): Input<Place>) -> Answer<Response> {
    let path = visit.resolve(&place.path).await?;
    // The last `/` makes the guest follow a link, and refuse what is not a folder.
    if visit.files.stat(&format!("{path}/")).await.is_ok() {
        let fault = Fault { code: "already_exists", message: format!("{path} exists") };
        return Ok((StatusCode::CONFLICT, Json(fault)).into_response());
    }
    visit.files.make_dir(&path).await?;
    Ok(entry(&visit, &path).await?.into_response())
}

#[derive(Deserialize)]
struct Move {
    source: String,
    destination: String,
}

async fn rename(visit: Visit, Input(request): Input<Move>) -> Answer<Json<Value>> {
    let from = visit.resolve(&request.source).await?;
    let to = visit.resolve(&request.destination).await?;
    visit.files.stat(&from).await?;
    visit.files.make_dir(&join(&to, "..")).await?;
    visit.files.rename(&from, &to).await?;
    Ok(entry(&visit, &to).await?)
}

async fn remove(visit: Visit, Input(place): Input<Place>) -> Answer<Json<Value>> {
    if place.path.is_empty() {
        return Err(Error::invalid("give the path to remove").into());
    }
    match visit.files.remove(&visit.resolve(&place.path).await?).await {
        Err(error) if error.code() != Code::NotFound => Err(error.into()),
        _ => Ok(Json(json!({}))),
    }
}

//! The files in a volume. Each call has the volume's own token.

use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use caisson_http::extract::{Found, Input, Name, Params, raw, streamed};
use caisson_http::problem::{Answer, Failure};
use caisson_http::{forward, revocable};
use caisson_model::{Code, Error, FileInfo, FileKind, Result};
use caisson_service::Caisson;
use caisson_service::fleet::Subject;
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::mounted::Mounted;
use crate::front::Front;
use crate::guest::join;

pub(crate) const PREFIX: &str = "/volumecontent/";
const MAX_LISTED: usize = 50_000;

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/volumecontent/{name}/path", get(stat).patch(change).delete(remove))
        .route("/volumecontent/{name}/dir", get(list).post(make_dir))
        .route("/volumecontent/{name}/file", get(download).put(upload))
}

/// Lets the call in, on the host of the volume's writer if it has one.
pub(crate) async fn admit(
    State(front): State<Front>,
    Name(name): Name,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let bearer = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = bearer.and_then(|bearer| bearer.strip_prefix("Bearer ")).unwrap_or_default();
    let caisson = front.authenticator.volume_token_holder(&name, token).await?;
    request.extensions_mut().insert(caisson.clone());
    let turn = Mounted::turn(&front, &caisson, &name).await;
    let writer = caisson.volume(&name).await?.writer;
    drop(turn);
    let serve = async |request| match writer {
        Some(writer) => {
            let local = |request| next.clone().run(request).boxed();
            forward::serve(&caisson, Subject::Sandbox(writer.into()), request, local)
                .await
                .into_response()
        }
        None => next.run(request).await,
    };
    Ok(revocable::serve(&caisson, request, serve).await?)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Query {
    path: String,
    depth: Option<usize>,
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
    /// Makes missing folders, and replaces a file.
    force: bool,
}

/// A mounted volume, and a path in it.
struct Call {
    volume: Mounted,
    query: Query,
    /// In the guest.
    path: String,
}

impl FromRequestParts<Front> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, front: &Front) -> Answer<Self> {
        let Found(caisson) = Found::<Caisson>::from_request_parts(parts, front).await?;
        let Name(name) = Name::from_request_parts(parts, front).await?;
        let Params::<Query>(query) = Params::from_request_parts(parts, front).await?;
        let volume = Mounted::open(front, &caisson, &name, !parts.method.is_safe()).await?;
        Ok(Self { path: volume.path(&query.path), volume, query })
    }
}

impl Call {
    /// Gives the file its owner and mode, commits, and describes it.
    async fn finish(self) -> Result<Json<Value>> {
        let Query { uid, gid, mode, .. } = self.query;
        self.volume.files.stat(&self.path).await?;
        for (program, value) in [
            ("chown", uid.map(|uid| uid.to_string())),
            ("chgrp", gid.map(|gid| gid.to_string())),
            ("chmod", mode.map(|mode| format!("{:o}", mode & 0o7777))),
        ] {
            if let Some(value) = value {
                self.volume.run(&[program, &value, &self.path]).await?;
            }
        }
        let entry = describe(&self.query.path, &self.volume.files.stat(&self.path).await?);
        self.volume.close().await.map(|()| Json(entry))
    }

    /// Without `force`, the folder above must exist, and the path must not.
    async fn check_new(&self) -> Result<()> {
        if self.query.force {
            return Ok(());
        }
        self.volume.files.stat(&join(&self.path, "..")).await?;
        match self.volume.files.stat(&self.path).await {
            Ok(_) => Err(Error::conflict(format!("{:.200} exists; give `force`", self.query.path))),
            Err(error) if error.code() == Code::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn describe(path: &str, file: &FileInfo) -> Value {
    let path = join("/", path);
    let kind = match file.kind {
        FileKind::File => "file",
        FileKind::Dir => "directory",
        FileKind::Symlink => "symlink",
        FileKind::Other => "unknown",
    };
    let FileInfo { size, mode, uid, gid, modified_at: time, target, .. } = file;
    let mut entry = json!({
        "name": path.rsplit('/').next(), "type": kind, "path": path, "size": size, "mode": mode,
        "uid": uid, "gid": gid, "atime": time, "mtime": time, "ctime": time,
    });
    target.iter().for_each(|target| entry["target"] = json!(target));
    entry
}

async fn stat(call: Call) -> Answer<Json<Value>> {
    let entry = describe(&call.query.path, &call.volume.files.stat(&call.path).await?);
    Ok(call.volume.close().await.map(|()| Json(entry))?)
}

async fn list(Call { volume, query, .. }: Call) -> Answer<Json<Vec<Value>>> {
    let (mut entries, mut folders) = (Vec::new(), vec![(query.path, query.depth.unwrap_or(1))]);
    while let Some((folder, depth)) = folders.pop() {
        for file in volume.files.list(&volume.path(&folder)).await? {
            if entries.len() == MAX_LISTED {
                let message = format!("the list has over {MAX_LISTED} files; ask for less depth");
                return Err(Error::new(Code::TooLarge, message).into());
            }
            let path = join(&folder, &file.name);
            entries.push(describe(&path, &file));
            if file.kind == FileKind::Dir && depth > 1 {
                folders.push((path, depth - 1));
            }
        }
    }
    Ok(volume.close().await.map(|()| Json(entries))?)
}

async fn make_dir(call: Call) -> Answer<(StatusCode, Json<Value>)> {
    call.check_new().await?;
    call.volume.files.make_dir(&call.path).await?;
    Ok((StatusCode::CREATED, call.finish().await?))
}

async fn change(mut call: Call, Input(wanted): Input<Query>) -> Answer<Json<Value>> {
    call.query = Query { path: call.query.path, ..wanted };
    Ok(call.finish().await?)
}

async fn remove(Call { volume, path, .. }: Call) -> Answer<StatusCode> {
    if path == volume.path("/") {
        return Err(Error::invalid("a volume's top folder cannot be removed").into());
    }
    volume.files.remove(&path).await?;
    Ok(volume.close().await.map(|()| StatusCode::NO_CONTENT)?)
}

async fn download(Call { volume, path, .. }: Call) -> Answer<Response> {
    let content = volume.files.download(&path).await?;
    // The closure keeps the volume mounted until the end.
    Ok(raw("application/octet-stream", content.inspect(move |_| _ = &volume).boxed()))
}

async fn upload(call: Call, body: Body) -> Answer<(StatusCode, Json<Value>)> {
    call.check_new().await?;
    call.volume.files.upload(&call.path, None, streamed(body)).await?;
    Ok((StatusCode::CREATED, call.finish().await?))
}

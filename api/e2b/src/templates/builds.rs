//! Builds a template. The SDKs ask for a build, upload the files of each `COPY`, send the steps, and
//! then ask how it goes.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::HOST;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use caisson_http::extract::{Found, Input, Name, Params, PathPart, gather, streamed};
use caisson_http::problem::Answer;
use caisson_model::{BuildId, BuildState, Code, Error, ListFilter, LogPiece, NewBuild, Result};
use caisson_service::Caisson;
use caisson_service::uploads::{Ticket, check_new_name};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::context::{self, DOCKERFILE};
use super::names;
use super::steps::{Recipe, Step, in_login_shell};
use crate::errors::{refuse_rest, unsupported};
use crate::front::Front;
use crate::network::Network;

/// It takes no key: its query is signed.
pub(crate) const UPLOAD_PATH: &str = "/templates/uploads";
/// The image of a template that names none, for which `base` stands here.
const THEIR_BASE: &str = "e2bdev/base";
/// What E2B waits for if a template has a start command and no ready command.
const USUAL_READY: &str = "sleep 20";
const MAX_TAGS: usize = 64;
const MAX_HASH: usize = 256;
const LOG_PAGE: usize = 100;

pub fn routes() -> Router<Front> {
    Router::new()
        .route("/v3/templates", post(request))
        .route("/templates/{name}/files/{part}", get(upload_url))
        .route("/v2/templates/{name}/builds/{part}", post(start))
        .route("/templates/{name}/builds/{part}/status", get(status))
}

pub(crate) fn upload_route() -> Router<Front> {
    Router::new().route(UPLOAD_PATH, put(upload))
}

/// It waits among its owner's uploads until the steps come, which may be through another host.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    #[serde(alias = "alias")]
    name: String,
    #[serde(default)]
    tags: Vec<String>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Request {
    fn images(&self) -> Vec<String> {
        self.tags.iter().map(|tag| names::image_of(&self.name, tag)).collect()
    }
}

fn request_name(id: &BuildId) -> String {
    format!("request/{id}")
}

async fn request(
    Found(caisson): Found<Caisson>,
    Input(mut request): Input<Request>,
) -> Answer<(StatusCode, Json<Value>)> {
    refuse_rest("", &request.rest)?;
    if request.tags.len() > MAX_TAGS {
        return Err(Error::invalid(format!("a build has at most {MAX_TAGS} tags")).into());
    }
    let (name, tag) = names::split(&request.name);
    if (name != request.name || request.tags.is_empty()) && !request.tags.iter().any(|it| it == tag)
    {
        request.tags.insert(0, tag.into());
    }
    request.name = name.into();
    request.images().iter().try_for_each(|name| check_new_name(name))?;
    let (id, stored) = (BuildId::random()?, serde_json::to_vec(&request).map_err(Error::from)?);
    caisson.uploads().put(&request_name(&id), stream::iter([Ok(stored.into())]).boxed()).await?;
    let Request { name, tags, .. } = request;
    let answer = json!({
        "templateID": name, "buildID": names::uuid(&id), "public": false,
        "names": [name], "aliases": [name], "tags": tags,
    });
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

async fn upload_url(
    Found(caisson): Found<Caisson>,
    PathPart(hash): PathPart,
    (uri, headers): (Uri, HeaderMap),
) -> Answer<(StatusCode, Json<Value>)> {
    if hash.len() > MAX_HASH {
        return Err(Error::invalid(format!("a hash has at most {MAX_HASH} bytes")).into());
    }
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let host = header(HOST.as_str()).or(uri.authority().map(|authority| authority.as_str()));
    let host = host.ok_or_else(|| Error::invalid("the request has no Host"))?;
    let is_secure =
        caisson.config().api.tls_cert.is_some() || header("x-forwarded-proto") == Some("https");
    let name = context::upload_name(&hash);
    let present = caisson.uploads().get(&name).await?.is_some();
    let query =
        serde_urlencoded::to_string(caisson.upload_ticket(name).await?).map_err(Error::internal)?;
    let url = format!("{}://{host}{UPLOAD_PATH}?{query}", if is_secure { "https" } else { "http" });
    Ok((StatusCode::CREATED, Json(json!({ "present": present, "url": url }))))
}

async fn upload(
    State(front): State<Front>,
    Params(ticket): Params<Ticket>,
    body: Body,
) -> Answer<()> {
    Ok(front.host.redeem(ticket, streamed(body)).await?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Start {
    from_image: Option<String>,
    from_template: Option<String>,
    from_image_registry: Option<Value>,
    #[serde(default)]
    force: bool,
    #[serde(default)]
    steps: Vec<Step>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

async fn start(
    Found(caisson): Found<Caisson>,
    PathPart(id): PathPart,
    Input(start): Input<Start>,
) -> Answer<StatusCode> {
    refuse_rest("", &start.rest)?;
    if start.from_image_registry.is_some() {
        return Err(unsupported("a registry's login in a template").into());
    }
    let (id, uploads) = (names::build_id(&id), caisson.uploads());
    let unknown = || Error::not_found("build that is yet to start", &names::uuid(&id));
    let request = gather(uploads.get(&request_name(&id)).await?.ok_or_else(unknown)?).await?;
    let request: Request = serde_json::from_slice(&request).map_err(Error::from)?;
    let recipe = recipe(&caisson, &start).await?;

    let given = |command: Option<String>| command.filter(|command| !command.trim().is_empty());
    let [start_cmd, ready] = match (given(start.start_cmd), given(start.ready_cmd)) {
        (None, None) => [None, None],
        (start, ready) => {
            [start.as_deref().unwrap_or(":"), ready.as_deref().unwrap_or(USUAL_READY)]
                .map(|command| Some(in_login_shell(command)))
        }
    };
    let mut images = request.images();
    let new = NewBuild {
        name: images.pop().unwrap_or_default(),
        file: Some(DOCKERFILE.into()),
        args: recipe.args,
        policy: Some(Network::default().policy(&caisson).await?),
        no_cache: start.force,
        start: start_cmd,
        ready,
        vcpus: request.cpu_count,
        memory_mib: request.memory_mb,
        ..NewBuild::default()
    };
    // Of two calls at once, only one gets past this.
    if !uploads.remove(&request_name(&id)).await? {
        return Err(unknown().into());
    }
    let context = context::join(&caisson, recipe.dockerfile, recipe.sources);
    caisson.start_build_as(id, new, images, context).await?;
    Ok(StatusCode::ACCEPTED)
}

async fn recipe(caisson: &Caisson, start: &Start) -> Result<Recipe> {
    match (start.from_image.as_deref(), &start.from_template) {
        (Some(THEIR_BASE), None) => Recipe::new("base", None, &start.steps),
        (Some(image), None) => Recipe::new(image, None, &start.steps),
        (None, Some(name)) => {
            let found =
                caisson.images().await?.into_iter().find(|it| it.name == names::image(name));
            let image = found.ok_or_else(|| {
                let remedy = "`caisson image build NAME --snapshot ID` makes one of a snapshot";
                Error::new(Code::NotFound, format!("no image is named {name:.200?}; {remedy}"))
            })?;
            Recipe::new(&image.name, image.config.as_ref(), &start.steps)
        }
        _ => Err(Error::invalid("give either `fromImage` or `fromTemplate`")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Query {
    logs_offset: Option<u64>,
    limit: Option<usize>,
}

/// Each entry of the log is one piece, which may have several lines.
async fn status(
    Found(caisson): Found<Caisson>,
    (Name(name), PathPart(uuid)): (Name, PathPart),
    Params(query): Params<Query>,
) -> Answer<Json<Value>> {
    let build = caisson.build(&names::build_id(&uuid)).await?;
    let limit = Some(query.limit.unwrap_or(LOG_PAGE).clamp(1, LOG_PAGE));
    let log =
        build.log(ListFilter { after: query.logs_offset, limit, ..ListFilter::default() }).await?;
    let entry = |piece: &LogPiece| json!({ "timestamp": piece.time, "level": "info", "message": piece.text.trim_end() });
    let status = match build.info.state {
        BuildState::Running => "building",
        BuildState::Succeeded => "ready",
        BuildState::Failed | BuildState::Cancelled => "error",
    };
    let mut answer = json!({
        "templateID": name, "buildID": uuid, "status": status,
        "logs": Value::from_iter(log.items.iter().map(|piece| piece.text.trim_end())),
        "logEntries": Value::from_iter(log.items.iter().map(entry)),
    });
    if let Some(message) = build.info.error {
        answer["reason"] = json!({ "message": message });
    }
    Ok(Json(answer))
}

//! The parts of a request that handlers take. Each failure is a problem that names its cause.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::Uri;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use caisson_model::{ByteStream, Code, Error, ListFilter, Result, text};
use caisson_service::{Build, Caisson, Command, Sandbox, Snapshot};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::problem::{Answer, Failure};

/// The largest JSON body. Its nesting is limited to 128 by the parser.
const MAX_JSON: usize = 16 << 20;

/// A JSON object. No body at all reads as `{}`.
pub struct Input<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Input<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let (parts, body) = request.into_parts();
        Ok(Self::parse(&whole(&parts, body).await?)?)
    }
}

impl<T: DeserializeOwned> Input<T> {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let text = text::decode(bytes)?;
        let text = if text.trim().is_empty() { "{}" } else { text.trim() };
        if !text.starts_with('{') {
            return Err(Error::invalid("the body must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_str(text);
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let (path, cause) =
                (error.path().to_string(), text::suggest(&error.inner().to_string()));
            let code =
                if path.starts_with("policy") { Code::InvalidPolicy } else { Code::InvalidRequest };
            Error::new(
                code,
                text::clip(if path == "." { cause } else { format!("{path}: {cause}") }, 2048),
            )
        })?;
        json.end().map_err(Error::invalid)?;
        Ok(Self(value))
    }
}

/// A body that is small enough to hold.
pub(crate) async fn whole(parts: &Parts, body: Body) -> Result<Bytes> {
    let declared =
        parts.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: usize| length > MAX_JSON) {
        return Err(too_large());
    }
    gather(streamed(body)).await
}

/// The same, of any stream.
pub async fn gather(pieces: ByteStream) -> Result<Bytes> {
    let append = async |mut all: Vec<u8>, piece: Bytes| {
        all.extend_from_slice(&piece);
        if all.len() > MAX_JSON { Err(too_large()) } else { Ok(all) }
    };
    Ok(pieces.try_fold(Vec::new(), append).await?.into())
}

fn too_large() -> Error {
    let message =
        format!("the body is over {} MiB; send data as a file or as stdin", MAX_JSON >> 20);
    Error::new(Code::TooLarge, message)
}

/// A body of any size.
pub fn streamed(body: Body) -> ByteStream {
    body.into_data_stream()
        .map_err(|error| Error::invalid(format!("the body broke off: {error}")))
        .boxed()
}

/// An answer of raw bytes, which no browser may take for a page. A failure halfway cuts the
/// connection, so that it cannot look whole.
pub fn raw(media_type: &'static str, bytes: ByteStream) -> Response {
    ([(CONTENT_TYPE, media_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Body::from_stream(bytes))
        .into_response()
}

/// The query.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(parse_query(parts.uri.query().unwrap_or(""))?))
    }
}

/// A parameter with no value, as in `?verdict=`, is one that was not given.
pub(crate) fn given(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter(|pair| pair.find('=') != pair.len().checked_sub(1))
}

fn check_utf8(query: &str) -> Result<()> {
    percent_encoding::percent_decode_str(query).decode_utf8().map(drop).map_err(|_| {
        Error::invalid(r"the query is not UTF-8; in a path, write such a byte as \xNN")
    })
}

pub(crate) fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    check_utf8(query)?;
    let query = given(query).collect::<Vec<_>>().join("&");
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| {
        Error::invalid(format!(
            "in the query, {}: {}",
            error.path(),
            text::suggest(&error.inner().to_string())
        ))
    })
}

/// What a request names: its caller's handle, the sandbox, command or snapshot in its path, or the
/// filter in its query.
pub struct Found<T>(pub T);

/// The query of a list whose items have no labels.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next` of the page before.
    #[serde(alias = "cursor")]
    after: Option<u64>,
    /// At most this many; 1,000 at the most and by default.
    limit: Option<usize>,
}

impl From<Paging> for ListFilter {
    fn from(Paging { after, limit }: Paging) -> Self {
        Self { after, limit, ..Self::default() }
    }
}

/// The query of a list.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ListQuery {
    /// `KEY=VALUE`. May be repeated; an item must have them all.
    #[serde(default)]
    label: Option<Vec<String>>,
    /// The `next` of the page before.
    #[serde(alias = "cursor")]
    after: Option<u64>,
    /// At most this many; 1,000 at the most and by default.
    limit: Option<usize>,
}

impl<S: Sync> FromRequestParts<S> for Found<ListFilter> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(list_filter(parts.uri.query().unwrap_or(""))?))
    }
}

/// In the query of a list whose names are each owner's own.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Whose {
    /// For the operator, those of every key too.
    #[serde(default)]
    pub all: bool,
}

/// Parses the parameter `name` of a query by itself, and gives the rest of the query.
pub(crate) fn take_parameter<T: DeserializeOwned>(uri: &Uri, name: &str) -> Result<(T, String)> {
    let is_it = |pair: &&str| pair.split('=').next() == Some(name);
    let (taken, rest): (Vec<_>, Vec<_>) = uri.query().unwrap_or("").split('&').partition(is_it);
    Ok((parse_query(&taken.join("&"))?, rest.join("&")))
}

pub(crate) fn list_filter(query: &str) -> Result<ListFilter> {
    let pairs = query.split('&');
    let (labels, rest): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with("label="));
    let mut query: ListQuery = parse_query(&rest.join("&"))?;
    labels.iter().try_for_each(|pair| check_utf8(pair))?;
    let labels = labels.iter().flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
    query.label = Some(labels.map(|(_, label)| label.into_owned()).collect());
    let split = |label: &String| match label.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
        None => Err(Error::invalid(format!("`label` must be KEY=VALUE, not {label:?}"))),
    };
    let mut labels = BTreeMap::new();
    for label in query.label.iter().flatten() {
        let (key, value) = split(label)?;
        if labels.insert(key, value.clone()).is_some_and(|other| other != value) {
            return Err(Error::invalid(format!("`label` {label:?} repeats a key; give it once")));
        }
    }
    Ok(ListFilter { labels, after: query.after, limit: query.limit })
}

/// A part of the path, decoded.
pub(crate) async fn segment(parts: &mut Parts, name: &str) -> Result<String> {
    let all = RawPathParams::from_request_parts(parts, &()).await.map_err(Error::invalid)?;
    let found = all.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned());
    found.ok_or_else(|| Error::internal(format!("the route has no {name}")))
}

/// The `{name}` in the path.
pub struct Name(pub String);

impl<S: Sync> FromRequestParts<S> for Name {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(segment(parts, "name").await?))
    }
}

/// The `{part}` in the path.
pub struct PathPart(pub String);

impl<S: Sync> FromRequestParts<S> for PathPart {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(segment(parts, "part").await?))
    }
}

impl<S: Sync> FromRequestParts<S> for Found<Caisson> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let unknown = || Error::new(Code::Unauthorized, "no caller is known");
        Ok(Self(parts.extensions.get().cloned().ok_or_else(unknown)?))
    }
}

impl<S: Sync> FromRequestParts<S> for Found<Sandbox> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Found(caisson) = Found::<Caisson>::from_request_parts(parts, state).await?;
        Ok(Self(caisson.sandbox(&segment(parts, "id").await?).await?))
    }
}

impl<S: Sync> FromRequestParts<S> for Found<Command> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Found(sandbox) = Found::<Sandbox>::from_request_parts(parts, state).await?;
        Ok(Self(sandbox.command(&segment(parts, "cid").await?).await?))
    }
}

impl<S: Sync> FromRequestParts<S> for Found<Snapshot> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Found(caisson) = Found::<Caisson>::from_request_parts(parts, state).await?;
        Ok(Self(caisson.snapshot(&segment(parts, "id").await?).await?))
    }
}

impl<S: Sync> FromRequestParts<S> for Found<Build> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Found(caisson) = Found::<Caisson>::from_request_parts(parts, state).await?;
        Ok(Self(caisson.build(&segment(parts, "id").await?).await?))
    }
}

//! Describes the bodies that are not JSON, for the OpenAPI document.

use utoipa::ToSchema;

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes bodies")]
pub(crate) struct Binary(Vec<u8>);

/// One of a stream of server-sent events.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes bodies")]
pub(crate) struct SentEvent {
    /// What `data` is.
    event: Option<String>,
    /// The `Last-Event-ID` with which to go on from here.
    id: Option<String>,
    /// A JSON document.
    data: String,
}

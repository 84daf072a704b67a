//! Watches of folders: as a stream, or as a watcher that the client polls.

use std::sync::Arc;

use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use caisson_http::extract::Input;
use caisson_http::problem::Answer;
use caisson_model::{Code, Error, Result};
use caisson_service::{FileEvent, FileEventKind};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::connect::{self, Incoming};
use crate::entries::Describer;
use crate::front::Front;
use crate::guest::{Guest, Visit, join};
use crate::memo::{Waiting, Watcher};

/// The polled watchers of one sandbox.
const MAX_WATCHERS: usize = 64;
/// The events that wait for one poll, as JSON: about 15,000.
const MAX_WAITING_BYTES: usize = 1 << 20;

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/filesystem.Filesystem/WatchDir", post(stream_events))
        .route("/filesystem.Filesystem/CreateWatcher", post(create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(poll))
        .route("/filesystem.Filesystem/RemoveWatcher", post(remove))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Watch {
    path: String,
    recursive: bool,
    include_entry: bool,
}

async fn events(visit: &Visit, watch: Watch) -> Result<BoxStream<'static, Result<Value>>> {
    let (files, folder) = (visit.files.clone(), visit.resolve(&watch.path).await?);
    let changes = files.watch(&folder, watch.recursive).await?;
    let describe = move |FileEvent { path: name, kind }| {
        let (files, path) = (files.clone(), join(&folder, &name));
        let (word, remains) = match kind {
            FileEventKind::Create => ("EVENT_TYPE_CREATE", true),
            FileEventKind::Write => ("EVENT_TYPE_WRITE", true),
            FileEventKind::Chmod => ("EVENT_TYPE_CHMOD", true),
            FileEventKind::Remove => ("EVENT_TYPE_REMOVE", false),
            FileEventKind::Rename => ("EVENT_TYPE_RENAME", false),
        };
        async move {
            let mut event = json!({ "name": name, "type": word });
            // Looking at the file would wake a sandbox that has just been paused.
            let runs =
                || files.sandbox.state().is_ok_and(|it| it == caisson_model::SandboxState::Running);
            if watch.include_entry
                && remains
                && runs()
                && let Ok(entry) = Describer::one(&files, &path).await
            {
                event["entry"] = entry;
            }
            Ok(event)
        }
    };
    Ok(changes.and_then(describe).boxed())
}

async fn stream_events(visit: Visit, mut incoming: Incoming) -> Answer<Response> {
    let events = events(&visit, incoming.first().await?).await?;
    let events = events
        .map_ok(|event| json!({ "filesystem": event }))
        .map_err(move |error| visit.guest.fault(error));
    let messages = stream::iter([Ok(json!({ "start": {} }))]).chain(events);
    let messages = connect::kept_alive(messages, json!({ "keepalive": {} }));
    Ok(connect::respond(messages, incoming.timeout))
}

async fn gather(
    mut events: BoxStream<'static, Result<Value>>,
    waiting: &Mutex<Waiting>,
) -> Result<()> {
    while let Some(event) = events.try_next().await? {
        let mut waiting = waiting.lock();
        waiting.bytes += event.to_string().len();
        if waiting.bytes > MAX_WAITING_BYTES {
            let message = "the watcher has ended: too many events were waiting; poll more often";
            return Err(Error::new(Code::Conflict, message));
        }
        waiting.events.push(event);
    }
    Ok(())
}

async fn create(visit: Visit, Input(watch): Input<Watch>) -> Answer<Json<Value>> {
    let (id, events) =
        (format!("wch_{}", caisson_model::random_hex::<10>()?), events(&visit, watch).await?);
    let mut watchers = visit.guest.memo.watchers.lock();
    if watchers.len() >= MAX_WATCHERS {
        let message = format!("a sandbox has at most {MAX_WATCHERS} watchers; stop one");
        return Err(Error::new(Code::LimitReached, message).into());
    }
    let waiting = Arc::new(Mutex::new(Waiting::default()));
    let shared = waiting.clone();
    let gatherer = tokio::spawn(async move {
        let end = gather(events, &shared).await.err();
        shared.lock().end = end;
    });
    watchers.insert(id.clone(), Watcher { waiting, _gatherer: AbortOnDropHandle::new(gatherer) });
    Ok(Json(json!({ "watcherId": id })))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Which {
    watcher_id: String,
}

async fn poll(guest: Guest, Input(Which { watcher_id }): Input<Which>) -> Answer<Json<Value>> {
    let watchers = guest.memo.watchers.lock();
    let watcher = watchers.get(&watcher_id).ok_or_else(|| Error::not_found("watcher", &watcher_id));
    let mut waiting = watcher?.waiting.lock();
    if let Some(error) = waiting.end.clone().filter(|_| waiting.events.is_empty()) {
        return Err(error.into());
    }
    waiting.bytes = 0;
    Ok(Json(json!({ "events": std::mem::take(&mut waiting.events) })))
}

async fn remove(guest: Guest, Input(Which { watcher_id }): Input<Which>) -> Answer<Json<Value>> {
    let removed = guest.memo.watchers.lock().remove(&watcher_id);
    Ok(removed.map(|_| Json(json!({}))).ok_or_else(|| Error::not_found("watcher", &watcher_id))?)
}

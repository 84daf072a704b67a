//! E2B's volumes, which are caisson's. A volume's id is its name.

pub(crate) mod content;
mod mounted;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use caisson_http::extract::{Found, Input, Name};
use caisson_http::problem::Answer;
use caisson_model::{ListFilter, NewVolume, Result};
use caisson_service::Caisson;
use serde::Deserialize;
use serde_json::{Value, json};

use self::mounted::Mounted;
use crate::front::Front;

/// E2B's have no size. This takes only the room of what is written.
const SIZE_MIB: u32 = 4096;

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/volumes", post(create).get(list))
        .route("/volumes/{name}", get(describe).delete(remove))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct New {
    name: String,
}

async fn with_token(caisson: &Caisson, name: &str) -> Result<Json<Value>> {
    let token = caisson.volume_token(name).await?;
    // Without `E2B_VOLUME_API_URL`, an SDK sends the files to this domain.
    Ok(Json(json!({ "volumeID": name, "name": name, "token": token, "domain": "caisson.invalid" })))
}

async fn create(
    State(front): State<Front>,
    Found(caisson): Found<Caisson>,
    Input(New { name }): Input<New>,
) -> Answer<(StatusCode, Json<Value>)> {
    let new = NewVolume { name: name.clone(), size_mib: Some(SIZE_MIB), ..NewVolume::default() };
    caisson.create_volume(new).await?;
    // E2B's commands do not run as root, and must be able to write to it.
    let open_to_all = async {
        let volume = Mounted::open(&front, &caisson, &name, true).await?;
        volume.run(&["chmod", "777", &volume.path("/")]).await?;
        volume.close().await
    };
    if let Err(error) = open_to_all.await {
        let _ = caisson.delete_volume(&name).await;
        return Err(error.into());
    }
    Ok((StatusCode::CREATED, with_token(&caisson, &name).await?))
}

async fn list(Found(caisson): Found<Caisson>) -> Answer<Json<Vec<Value>>> {
    let (mut all, mut filter) = (Vec::new(), ListFilter::default());
    loop {
        let page = caisson.volumes(&filter).await?;
        all.extend(page.items.iter().map(|it| json!({ "volumeID": it.name, "name": it.name })));
        filter.after = page.next.and_then(|next| next.parse().ok());
        if filter.after.is_none() {
            return Ok(Json(all));
        }
    }
}

async fn describe(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<Json<Value>> {
    Ok(with_token(&caisson, &name).await?)
}

async fn remove(
    State(front): State<Front>,
    Found(caisson): Found<Caisson>,
    Name(name): Name,
) -> Answer<StatusCode> {
    let _turn = Mounted::turn(&front, &caisson, &name).await;
    caisson.delete_volume(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

//! The routes under `/v1`.

use utoipa_axum::router::OpenApiRouter;

use crate::{
    approvals, builds, code, commands, files, hosts, images, keys, policy, ports, sandboxes,
    secrets, snapshots, terminal, trace, urls, usage, volumes,
};

/// Each finds its caller's `Caisson` among the request's extensions.
pub fn routes() -> OpenApiRouter {
    let v1 = OpenApiRouter::new()
        .merge(sandboxes::routes())
        .merge(commands::routes())
        .merge(terminal::routes())
        .merge(files::routes())
        .merge(code::routes())
        .merge(ports::routes())
        .merge(urls::routes())
        .merge(snapshots::routes())
        .merge(volumes::routes())
        .merge(policy::routes())
        .merge(approvals::routes())
        .merge(trace::routes())
        .merge(keys::routes())
        .merge(secrets::routes())
        .merge(images::routes())
        .merge(builds::routes())
        .merge(usage::routes())
        .merge(hosts::routes());
    OpenApiRouter::new().nest("/v1", v1)
}

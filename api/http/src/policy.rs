//! A sandbox's policy and taint, and questions about any policy.

use axum::Json;
use caisson_model::wire::Remedy;
use caisson_model::{Code, Error, Page, SandboxInfo};
use caisson_policy::{Explanation, Finding, Learned, PolicyChange, PolicySpec};
use caisson_service::{Caisson, Sandbox};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Params};
use crate::problem::{Answer, Failure};

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(get_policy, set_policy, change_policy))
        .routes(routes!(remedy))
        .routes(routes!(learn))
        .routes(routes!(taint))
        .routes(routes!(explain))
        .routes(routes!(expand))
        .routes(routes!(check))
}

/// Read a sandbox's policy.
#[utoipa::path(get, path = "/sandboxes/{id}/policy", responses((status = 200, body = PolicySpec)))]
async fn get_policy(Found(sandbox): Found<Sandbox>) -> Answer<Json<PolicySpec>> {
    Ok(Json(sandbox.policy()?))
}

/// Replace a sandbox's policy, for its open connections too.
#[utoipa::path(put, path = "/sandboxes/{id}/policy", request_body = PolicySpec, responses((status = 200, body = PolicySpec)))]
async fn set_policy(
    Found(sandbox): Found<Sandbox>,
    policy: Answer<Input<PolicySpec>>,
) -> Answer<Json<PolicySpec>> {
    let malformed = |Failure(error)| {
        if error.code() == Code::InvalidRequest { Error::policy(error) } else { error }
    };
    sandbox.set_policy(policy.map_err(malformed)?.0).await?;
    Ok(Json(sandbox.policy()?))
}

/// Add to a sandbox's policy.
#[utoipa::path(patch, path = "/sandboxes/{id}/policy", request_body = PolicyChange, responses((status = 200, body = PolicySpec)))]
async fn change_policy(
    Found(sandbox): Found<Sandbox>,
    Input(change): Input<PolicyChange>,
) -> Answer<Json<PolicySpec>> {
    sandbox.change_policy(&change).await?;
    Ok(Json(sandbox.policy()?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Denied {
    /// The `seq` of a denied event in the trace.
    seq: u64,
}

/// Find the narrowest change to a sandbox's policy that would allow what was denied.
#[utoipa::path(get, path = "/sandboxes/{id}/policy/remedy", params(Denied), responses((status = 200, body = Remedy)))]
async fn remedy(
    Found(sandbox): Found<Sandbox>,
    Params(denied): Params<Denied>,
) -> Answer<Json<Remedy>> {
    Ok(Json(Remedy { change: sandbox.remedy(denied.seq).await? }))
}

/// Write the narrowest policy that covers a sandbox's trace.
#[utoipa::path(get, path = "/sandboxes/{id}/policy/learned", responses((status = 200, body = Learned)))]
async fn learn(Found(sandbox): Found<Sandbox>) -> Answer<Json<Learned>> {
    Ok(Json(sandbox.learn().await?))
}

/// Why a sandbox is tainted.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTaint {
    /// What it was exposed to.
    reason: Option<String>,
}

/// Taint a sandbox, for good.
#[utoipa::path(post, path = "/sandboxes/{id}/taint", request_body = NewTaint, responses((status = 200, body = SandboxInfo)))]
async fn taint(
    Found(sandbox): Found<Sandbox>,
    Input(new): Input<NewTaint>,
) -> Answer<Json<SandboxInfo>> {
    Ok(Json(sandbox.taint(new.reason.unwrap_or_else(|| "a caller said so".into())).await?))
}

/// A request to judge.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Question {
    policy: PolicySpec,
    /// Where the request goes.
    url: String,
    /// `GET` by default, or `POST` with a `body`.
    method: Option<String>,
    /// Its body, for rules with `json`, `mcp` or `graphql`. It is taken to be sent as JSON.
    body: Option<String>,
    /// Whether the sandbox is tainted.
    #[serde(default)]
    tainted: bool,
}

/// Say whether a request would pass a policy, and by which rule.
#[utoipa::path(post, path = "/policy/explain", request_body = Question, responses((status = 200, body = Explanation)))]
async fn explain(
    Found(caisson): Found<Caisson>,
    Input(question): Input<Question>,
) -> Answer<Json<Explanation>> {
    let Question { policy, url, method, body, tainted } = question;
    let method = method.as_deref().unwrap_or(if body.is_some() { "POST" } else { "GET" });
    Ok(Json(caisson.explain_body(&policy, method, &url, body, tainted).await?))
}

/// A policy to look at.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Subject {
    policy: PolicySpec,
}

/// Write out a policy's grants as rules.
#[utoipa::path(post, path = "/policy/expand", request_body = Subject, responses((status = 200, body = PolicySpec)))]
async fn expand(
    Found(caisson): Found<Caisson>,
    Input(subject): Input<Subject>,
) -> Answer<Json<PolicySpec>> {
    Ok(Json(caisson.expand(&subject.policy).await?))
}

/// Find a policy's dead rules, and those that let data out.
#[utoipa::path(post, path = "/policy/check", request_body = Subject, responses((status = 200, body = Page<Finding>)))]
async fn check(
    Found(caisson): Found<Caisson>,
    Input(subject): Input<Subject>,
) -> Answer<Json<Page<Finding>>> {
    Ok(Json(Page::whole(caisson_policy::check(&caisson.expand(&subject.policy).await?))))
}

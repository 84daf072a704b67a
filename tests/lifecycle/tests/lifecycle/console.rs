//! Serving the console, and signing in to it.

use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use caisson_lifecycle_tests::{Api, TestFleet, TestHost, pass};
use caisson_service::{Authenticator, Caisson};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tower::ServiceExt;

const TOKEN: &str = "another-operators-token";

fn holding(api: &Api, token: &Value) -> Api {
    api.with("authorization", format!("Bearer {}", token.as_str().unwrap()))
}

async fn new_code(api: &Api) -> Value {
    api.post("/v1/console/codes", json!({})).await.json(201)["code"].take()
}

async fn redeem(api: &Api, code: &Value) -> caisson_lifecycle_tests::Reply {
    let stranger = api.with("authorization", "");
    stranger.call("POST", "/console/session", code.as_str().unwrap().to_owned()).await
}

async fn sign_in(api: &Api) -> Value {
    redeem(api, &new_code(api).await).await.json(201)
}

/// A `GET` with only these headers, of a daemon whose operator has [`TOKEN`].
async fn get(caisson: &Caisson, path: &str, headers: &[(&str, &str)]) -> Response<Body> {
    let authenticator = Authenticator::new(caisson.clone(), Some(TOKEN.into())).unwrap();
    let with = |request: axum::http::request::Builder, (name, value): &(&str, &str)| {
        request.header(*name, *value)
    };
    let request = headers.iter().fold(Request::get(path), with).body(Body::empty()).unwrap();
    caisson_daemon::fronts(caisson, &authenticator).oneshot(request).await.unwrap()
}

#[test]
fn the_pages_need_no_token_and_come_with_a_strict_policy_and_no_cookie() {
    TestHost::new().run(async |caisson| {
        let page = get(&caisson, "/console", &[]).await.into_body();
        let page = String::from_utf8(to_bytes(page, 1 << 20).await.unwrap().into()).unwrap();
        let linked = page.split('"').filter(|it| it.starts_with("console/"));
        let paths: Vec<_> = linked.chain(["console", "console/xterm/xterm.mjs"]).collect();
        assert!(paths.contains(&"console/main.js") && !page.contains("//"), "{page}");
        for path in paths {
            let response = get(&caisson, &format!("/{path}"), &[]).await;
            let header = |name: &str| response.headers()[name].to_str().unwrap();
            assert_eq!(response.status(), 200, "{path}");
            assert_eq!(header("content-type").contains("javascript"), path.ends_with("js"));
            let policy = header("content-security-policy");
            for wanted in ["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"] {
                assert!(policy.contains(wanted), "{policy}");
            }
            assert!(!policy.contains("unsafe") && !response.headers().contains_key("set-cookie"));
        }
        assert_eq!(get(&caisson, "/console/", &[]).await.headers()["location"], "../console");
        assert_eq!(get(&caisson, "/console/../Cargo.toml", &[]).await.status(), 401);
        // The origin of a guest's page has no console.
        for (host, status) in [("localhost:7575", 200), ("app.localhost:7575", 404)] {
            assert_eq!(get(&caisson, "/console", &[("host", host)]).await.status(), status);
        }
    });
}

#[test]
fn a_code_signs_in_once_within_five_minutes_and_a_session_lasts_twelve_hours() {
    let mut host = TestHost::new();
    let (code, late) = host.run(async |caisson| {
        let api = Api::new(&caisson);
        let (code, late) = (new_code(&api).await, new_code(&api).await);
        holding(&api, &code).get("/v1/sandboxes").await.problem(401, "wrong");
        (code, late)
    });
    host.stay_down(240);
    let token = host.run(async |caisson| {
        let api = Api::new(&caisson);
        let token = redeem(&api, &code).await.json(201)["token"].take();
        redeem(&api, &code).await.problem(401, "caisson ui");
        redeem(&api, &token).await.problem(401, "caisson ui");
        holding(&api, &token).post("/v1/console/codes", json!({})).await.problem(401, "wrong");
        pass(60).await;
        redeem(&api, &late).await.problem(401, "expired");
        token
    });
    host.stay_down(12 * 3600 - 120);
    host.run(async |caisson| {
        let tab = holding(&Api::new(&caisson), &token);
        tab.get("/v1/keys").await.json(200);
        let bearer = format!("Bearer {}", token.as_str().unwrap());
        let with_new_token = get(&caisson, "/v1/keys", &[("authorization", &bearer)]).await;
        assert_eq!(with_new_token.status(), 401);
        pass(60).await;
        tab.get("/v1/keys").await.problem(401, "session has ended");
    });
}

#[test]
fn a_session_has_only_its_keys_rights_and_ends_with_the_key() {
    TestHost::new().run(async |caisson| {
        let operator = Api::new(&caisson);
        operator.post("/v1/sandboxes", json!({})).await.json(201);
        let key = operator.post("/v1/keys", json!({ "name": "ci", "ceiling": {} })).await.json(201);
        let holder = holding(&operator, &key["token"]);
        let (session, unused) = (sign_in(&holder).await, new_code(&holder).await);
        assert_eq!((&session["key"], &session["key_name"]), (&key["id"], &key["name"]));

        let tab = holding(&operator, &session["token"]);
        assert_eq!(tab.get("/v1/sandboxes").await.json(200)["items"], json!([]));
        tab.get("/v1/hosts").await.problem(403, "operator");
        let wide = json!({ "policy": { "allow": ["example.com"] } });
        tab.post("/v1/sandboxes", wide).await.problem(403, "ceiling");
        let promoted = |signed: &Value| {
            json!(signed.as_str().unwrap().replace(key["id"].as_str().unwrap(), "operator"))
        };
        holding(&tab, &promoted(&session["token"])).get("/v1/hosts").await.problem(401, "ended");
        redeem(&tab, &promoted(&unused)).await.problem(401, "wrong");

        operator.call("DELETE", "/v1/keys/ci", ()).await.bytes(204);
        tab.get("/v1/sandboxes").await.problem(401, "revoked");
        redeem(&tab, &unused).await.problem(401, "caisson ui");
    });
}

#[test]
fn only_a_terminal_takes_a_token_among_the_subprotocols() {
    TestHost::new().run(async |caisson| {
        let offer = format!("caisson, bearer.{TOKEN}");
        for (route, offer, status) in [
            ("terminal", &*offer, 404),
            ("terminal", "caisson, bearer.wrong", 401),
            ("ports/80/terminal", &offer, 401),
            ("trace", &offer, 401),
        ] {
            let path = format!("/v1/sandboxes/none/{route}");
            let response = get(&caisson, &path, &[("sec-websocket-protocol", offer)]).await;
            assert_eq!(response.status(), status, "{route}");
        }
    });
}

#[test]
fn in_a_fleet_a_code_works_on_one_host_of_any_and_signing_out_binds_all() {
    TestFleet::new().run(async |fleet| {
        let hosts = [fleet.start("a").await, fleet.start("b").await, fleet.start("c").await];
        let [a, b, c] = hosts.each_ref().map(|host| host.api());
        let code = new_code(&a).await;
        let mut replies = join_all([&b, &c, &b].map(|api| redeem(api, &code))).await;
        replies.sort_by_key(|reply| reply.status);
        assert_eq!(replies.iter().map(|it| it.status).collect::<Vec<_>>(), [201, 401, 401]);

        let token = replies.remove(0).json(201)["token"].take();
        let [a, b, c] = [a, b, c].map(|api| holding(&api, &token));
        a.post("/v1/sandboxes", json!({ "name": "job", "host": "c" })).await.json(201);
        b.get("/v1/sandboxes/job/trace").await.json(200);
        a.call("DELETE", "/console/session", ()).await.bytes(204);
        for tab in [a, b, c] {
            tab.get("/v1/sandboxes").await.problem(401, "session has ended");
        }
    });
}

//! A Vite app behind a URL, in Chromium.

use caisson_guest_tests::{Ran, text, until};
use serde_json::json;

const CONFIG: &str = "export default { optimizeDeps: { noDiscovery: true }, plugins: [{ configureServer({ middlewares }) {
    middlewares.use('/login', (_, reply) => reply.setHeader('set-cookie', 'login=ann; Path=/; HttpOnly').end())
    middlewares.use('/me', (request, reply) => reply.setHeader('access-control-allow-origin', '*').end(request.headers.cookie))
} }] }";

#[test]
fn a_vite_app_reloads_hot_keeps_its_login_and_reads_no_other_origin() {
    let world = crate::world();
    for (folder, package) in [("browser", "playwright-core@1.66.1"), ("app", "vite@6.4.6")] {
        let mut npm = std::process::Command::new("npm");
        npm.args(["install", "--no-audit", "--ignore-scripts", "--prefix"]);
        Ran::of(npm.arg(world.path(folder)).arg(package), b"").ok();
    }
    world.write("app/vite.config.mjs", CONFIG);
    world.write("app/index.html", "<h1></h1><script type=module src=/main.js></script>");
    world.write(
        "app/main.js",
        "document.querySelector('h1').textContent = 'first'; import.meta.hot.accept()",
    );
    let script = world.write("browser/browser.mjs", include_str!("browser.mjs"));

    let mut ids = Vec::new();
    for domain in ["localhost", "apps.test"] {
        world.configure(&format!("[api]\nurl_domain = '{domain}'\n"));
        let daemon = world.serve();
        if ids.is_empty() {
            ids.push(
                world
                    .sh("caisson create --image code --mount app:/app -w /app")
                    .ok()
                    .trim()
                    .to_owned(),
            );
            let app = daemon.sandbox(&ids[0]);
            app.start("node node_modules/vite/bin/vite.js --configLoader native --port 5173");
            until("Vite", || app.get("/ports/5173/main.js").status == 200);
            ids.push(app.fork(json!({})).remove(0).id);
        }
        let [app, other] = [&ids[0], &ids[1]].map(|id| daemon.sandbox(id));
        app.sh("sed -i s/second/first/ main.js");
        let urls = [(&app, true), (&app, false), (&other, true)].map(|(sandbox, policy)| {
            sandbox
                .post("/urls", json!({ "port": 5173, "content_security_policy": policy }))
                .json(201)
        });
        assert!(text(&urls[0]["url"]).contains(&format!(".{domain}:")), "{}", urls[0]);
        let mut node = world.program("node");
        node.arg(&script)
            .args(urls.iter().map(|it| text(&it["url"])))
            .args([&daemon.url, &app.id])
            .arg(&world.binary);
        Ran::of(&mut node, b"").ok();
        daemon.stop();
    }
}

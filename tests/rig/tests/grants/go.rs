//! Go's modules. Go has no command that publishes, so a proxy's upload is tried with curl.

use caisson_rig::{basic, registries};

use crate::{FILES, Sandbox, TOKEN};

const PROXY: &str = "https://index.test/go";

#[test]
fn go_builds_with_the_named_module_and_no_other_and_nothing_is_uploaded() {
    let sandbox = Sandbox::with_registry("go", PROXY);
    for module in ["code.test/Acme/demo", "code.test/other"] {
        registries::go(&sandbox.site, PROXY, FILES, module);
    }
    sandbox.site.demand("index.test", &basic("go", TOKEN));
    let program = r#"package main
        import "code.test/Acme/demo/greet"
        func main() { println(greet.Greeting) }"#;
    sandbox.write("main.go", program);
    sandbox.enforce(
        "grants = [{ tool = 'go', secret = 'token', packages = ['code.test/Acme/demo'] }]",
    );
    let script = "go mod init app >&2 && go mod tidy && go run . 2>&1";
    assert_eq!(sandbox.sh(script).ok(), "hello from code.test/Acme/demo\n");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert_eq!(sandbox.learned_packages("go"), ["code.test/Acme/demo"]);
    assert_eq!(sandbox.site.requests_to("files.test")[0].header("authorization"), None);

    assert!(sandbox.sh("go get code.test/other").failed().contains("path_not_allowed"));
    assert!(!sandbox.site.requests().iter().any(|seen| seen.target.contains("other")));
    sandbox.enforce("grants = [{ tool = 'go', secret = 'token' }]");
    sandbox.sh("go get code.test/other && go clean -modcache").ok();
    sandbox.site.stop_demanding("index.test");
    let upload = format!("curl -T main.go {PROXY}/code.test/other/@v/v1.0.1.zip");
    sandbox.assert_nothing_else_gets_out(Some(&upload));
}

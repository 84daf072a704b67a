//! The code interpreter, through HTTP, MCP and E2B's package.

use caisson_guest_tests::{Ran, Sandbox, root, text};
use serde_json::{Value, json};

const ANALYSIS: &str = "import pandas, matplotlib.pyplot as plt
table = pandas.DataFrame({'n': [1, 4, 9]}); plt.plot(table.n); plt.show(); table";
/// How a PNG starts, in base64.
const PNG: &str = "iVBORw0KGgo";

#[track_caller]
fn run(sandbox: &Sandbox, language: &str, code: &str) -> Value {
    sandbox.post("/code", json!({ "code": code, "language": language })).json(200)
}

#[test]
fn a_table_and_a_chart_come_back_and_variables_outlive_a_suspend_and_a_fork() {
    let world = crate::world();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "image": "code" }));
    let shown = run(&sandbox, "python", ANALYSIS);
    assert!(text(&shown["results"][0]["image/png"]).starts_with(PNG), "{shown}");
    assert!(text(&shown["results"][1]["text/html"]).contains("<td>9</td>"), "{shown}");
    run(&sandbox, "javascript", "let kept = 6");
    run(&sandbox, "bash", "kept=7");

    assert_eq!(sandbox.change("suspend"), "suspended");
    assert_eq!(run(&sandbox, "python", "print(table.n.sum())")["stdout"], "14\n");
    assert_eq!(run(&sandbox, "javascript", "kept * 7")["results"][0]["text/plain"], "42");
    assert_eq!(run(&sandbox, "bash", "echo $kept")["stdout"], "7\n");
    let forks = sandbox.fork(json!({ "count": 4 }));
    assert_eq!(forks.len(), 4);
    for fork in forks {
        assert_eq!(run(&fork, "python", "print(table.n.sum()); del table")["stdout"], "14\n");
        fork.delete();
    }

    let mut clients = world.program(caisson_rig::python_tools().join("python"));
    clients
        .arg(root().join("tests/guest/tests/work/code_clients.py"))
        .args([&sandbox.id, ANALYSIS]);
    clients
        .env("E2B_API_URL", &daemon.url)
        .env("E2B_SANDBOX_URL", &daemon.url)
        .env("CAISSON_BIN", &world.binary);
    Ran::of(clients.env("E2B_API_KEY", format!("e2b_{}", daemon.token)), b"").ok();

    let looping = json!({ "code": "while True: pass", "timeout_seconds": 2 });
    assert_eq!(sandbox.post("/code", looping).json(200)["error"]["name"], "Timeout");
    assert_eq!(run(&sandbox, "python", "print(len(table))")["stdout"], "3\n");
    for ending in ["import os; os._exit(1)", "all = []\nwhile True: all.append(b'x' * 2**26)"] {
        let ended = run(&sandbox, "python", ending);
        assert!(ended["error"]["name"].is_string(), "{ended}");
        assert_eq!(run(&sandbox, "python", "print(1)")["stdout"], "1\n");
    }
}

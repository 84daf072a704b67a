//! `caisson mcp`, under the official clients and under one that makes mistakes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use caisson_guest_tests::{Ran, World, binary, items, root, text, until};
use caisson_rig::{Scripted, TIME_LIMIT};
use serde_json::{Value, json};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#;

#[test]
fn the_official_mcp_client_lists_the_tools_runs_a_command_and_sees_a_denial() {
    let world = World::new();
    world.write("given/note", "from the host\n");
    let mut client = world.program(caisson_rig::python_tools().join("python"));
    client.arg(root().join("tests/guest/tests/native/mcp_client.py")).arg(binary());
    Ran::of(client.arg(world.site.port().to_string()), b"").ok();
}

#[test]
fn the_mcp_server_answers_without_a_guest_and_says_why_there_is_none() {
    let world = World::empty();
    let requests = [
        INITIALIZE,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        r#"{"jsonrpc":"2.0","id":2,"method":"tools/list"}"#,
        r#"{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"run","arguments":{"command":"true"}}}"#,
    ];
    let mut server = world.command(&["mcp", "--image", "nope"]);
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    input.write_all((requests.join("\n") + "\n").as_bytes()).unwrap();
    let output = serde_json::Deserializer::from_reader(server.stdout.take().unwrap());
    let mut answers: Vec<Value> = output.into_iter().take(3).map(Result::unwrap).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    drop(input);
    assert!(server.wait().unwrap().success());
    assert_eq!(answers[0]["result"]["serverInfo"]["name"], "caisson");
    assert_eq!(answers[1]["result"]["tools"].as_array().unwrap().len(), 7);
    assert_eq!(answers[2]["result"]["isError"], true);
    assert!(answers[2].to_string().contains("nope"), "{}", answers[2]);
}

#[test]
fn the_typescript_client_outlasts_its_time_out_in_a_sandbox_of_its_key() {
    let world = World::new();
    let mut daemon = world.serve();
    daemon.token = world.cli(&["key", "create", "--name", "agent"]).ok().trim().into();
    let installed = Ran::of(&mut Command::new(root().join("tests/rig/setup-node")), b"").ok();
    // Node looks for packages beside the script.
    let packages = Path::new(installed.trim()).join("node_modules");
    std::os::unix::fs::symlink(packages, world.path("node_modules")).unwrap();
    let mut client = world.program("node");
    client.arg(world.write("client.mjs", include_str!("mcp_client.mjs"))).arg(binary());
    client.env("CAISSON_URL", &daemon.url).env("CAISSON_TOKEN", &daemon.token);
    Ran::of(client.env("CAISSON_DATA_DIR", world.path("unused")), b"").ok();
    assert!(!world.path("unused").exists());
    until("the session's sandbox and snapshot to be deleted", || {
        ["/sandboxes", "/snapshots"].iter().all(|all| items(&daemon.get(all).json(200)).is_empty())
    });
}

#[test]
fn every_mcp_request_gets_an_answer_whatever_is_wrong_with_it() {
    let world = World::empty();
    // A daemon that never answers keeps a call under way.
    let daemon = Scripted::tcp(|mut it| std::io::copy(&mut it, &mut std::io::sink()).map(drop));
    let mut server = world.command(&["mcp"]);
    server.env("CAISSON_URL", format!("127.0.0.1:{}", daemon.port())).env("CAISSON_TOKEN", "any");
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    let (sender, answers) = mpsc::channel();
    std::thread::spawn(move || BufReader::new(output).lines().try_for_each(|it| sender.send(it)));
    let mut send = |line: &[u8]| input.write_all(&[line, b"\n"].concat()).unwrap();
    let next = || -> Value {
        serde_json::from_str(&answers.recv_timeout(TIME_LIMIT).unwrap().unwrap()).unwrap()
    };
    let call = |command: &[u8]| {
        let start = br#"{"method":"tools/call","params":{"name":"run","arguments":{"command":"#;
        [&start[..], command, br#"}},"jsonrpc":"2.0","id":7}"#].concat()
    };
    send(INITIALIZE.as_bytes());
    assert_eq!(next()["id"], 1);

    let long = format!("\"{}\"", "x".repeat(16 << 20));
    for (line, id, word) in [
        (call(br#""echo \ud83d""#), json!(7), "half of a character"),
        (call(br#""echo \ude00""#), json!(7), "half of a character"),
        (call(b"\"echo \xf0\x9f\""), json!(7), "JSON"),
        (call(b"\"a\tb\""), json!(7), "control character"),
        (call(b"NaN"), json!(7), "JSON"),
        (call(["[".repeat(500), "]".repeat(500)].concat().as_bytes()), json!(7), "recursion"),
        (call(long.as_bytes()), json!(7), "16 MiB"),
        (br#"{"id":"a","method":"ping"}"#.into(), json!("a"), "JSON-RPC 2.0"),
        (br#"{"jsonrpc":"2.0","id":8,"method":"tools/call","params":5}"#.into(), json!(8), ""),
        (br#"{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{}}"#.into(), json!(9), ""),
        (br#"[{"jsonrpc":"2.0","id":10,"method":"ping"}]"#.into(), json!(10), "batches"),
        (br#"{"jsonrpc":"2.0","id":11,"method":"pi"#.into(), json!(11), "JSON"),
        (br#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), json!(null), "JSON-RPC 2.0"),
        (b"words".into(), json!(null), "JSON"),
        ([call(br#""true""#), call(br#""true""#)].join(&b'\n'), json!(7), "under way"),
    ] {
        send(&line);
        let answer = next();
        assert!(answer["id"] == id && text(&answer["error"]["message"]).contains(word), "{answer}");
        // Neither a notification nor an echo of the answer is answered.
        send(br#"{"jsonrpc":"2.0","method":"notifications/other","params":{"a":"\ud83d"}}"#);
        send(answer.to_string().as_bytes());
    }
    send(br#"{"jsonrpc":"2.0","id":12,"method":"ping"}"#);
    assert_eq!(next(), json!({"jsonrpc": "2.0", "id": 12, "result": {}}));
    server.kill().unwrap();
    server.wait().unwrap();
}

//! `caisson mcp`, under the official Python client.

use caisson_guest_tests::{Ran, World, binary, root};
use serde_json::Value;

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
        r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        r#"{"jsonrpc":"2.0","id":2,"method":"tools/list"}"#,
        r#"{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"run","arguments":{"command":"true"}}}"#,
    ];
    let mut server = world.command(&["mcp", "--image", "nope"]);
    let piped = std::process::Stdio::piped;
    let mut server = server.stdin(piped()).stdout(piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    std::io::Write::write_all(&mut input, (requests.join("\n") + "\n").as_bytes()).unwrap();
    let output = serde_json::Deserializer::from_reader(server.stdout.take().unwrap());
    let mut answers: Vec<Value> = output.into_iter().take(3).map(Result::unwrap).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    drop(input);
    assert!(server.wait().unwrap().success());
    assert_eq!(answers[0]["result"]["serverInfo"]["name"], "caisson");
    assert_eq!(answers[1]["result"]["tools"].as_array().unwrap().len(), 5);
    assert_eq!(answers[2]["result"]["isError"], true);
    assert!(answers[2].to_string().contains("nope"), "{}", answers[2]);
}

//! The commands of `docs/guide.md`, as typed, against a stand-in for the model.

use std::io::{Read, Write, copy};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use caisson_guest_tests::{World, root};
use caisson_rig::{Scripted, read_head};
use serde_json::json;

const KEY: &str = "sk-ant-the-real-key";
const HOST: &str = "api.anthropic.com";

#[test]
fn the_guide_leads_from_a_key_to_a_reviewed_patch() {
    let (world, seen) = (World::with_base(), Arc::new(Mutex::new(Vec::new())));
    let requests = seen.clone();
    let model = Scripted::tls(&world.ca, move |stream| {
        let head = read_head(stream)?.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body)?;
        let body = String::from_utf8(body).unwrap();
        let command = "env; sed -i 's/a - b/a + b/' add.py && git commit -qam 'Add, not subtract'";
        let block = match body.contains("tool_result") {
            true => json!({ "type": "text", "text": "Done." }),
            false => {
                json!({ "type": "tool_use", "id": "toolu_1", "name": "bash", "input": { "command": command } })
            }
        };
        requests.lock().unwrap().push((head, body));
        let answer = json!({ "content": [block] }).to_string();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{answer}",
            answer.len()
        )?;
        stream.flush()
    });
    // The grant names port 443, so the stand-in gets that on an address of its own.
    let bind = |last| TcpListener::bind((Ipv4Addr::new(127, 44, fastrand::u8(..), last), 443)).ok();
    let (front, port) = ((1..255).find_map(bind).unwrap(), model.port());
    world.configure(&format!("'{HOST}' = '{}'\n", front.local_addr().unwrap().ip()));
    std::thread::spawn(move || {
        for client in front.incoming().map(Result::unwrap) {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            for ends in [[&client, &server], [&server, &client]] {
                let [mut from, mut to] = ends.map(|it| it.try_clone().unwrap());
                std::thread::spawn(move || {
                    copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    let _daemon = world.serve();
    world.write("coding_agent.py", include_str!("../../../../examples/coding_agent.py"));
    world.write("repo/add.py", "def add(a, b):\n    return a - b\n");
    world.sh("cd repo; git init -q; git config user.name Test; git config user.email test@example.com; git add .; git commit -qm first").ok();

    let guide = std::fs::read_to_string(root().join("docs/guide.md")).unwrap();
    let commands: Vec<_> = guide.lines().filter_map(|line| line.strip_prefix("$ ")).collect();
    let printed =
        world.sh(&format!("cd repo; export ANTHROPIC_API_KEY={KEY}\n{}", commands.join("\n"))).ok();
    for shown in [
        "Done.",
        "secret anthropic injected",
        "-    return a - b\n+    return a + b\n",
        "\nM add.py\n",
    ] {
        assert!(printed.contains(shown), "{shown:?} in {printed}");
    }
    let after = world.sh("cd repo; git status -s; git log -1 --format=%s; git log -1 --format=%s --glob=refs/caisson").ok();
    assert_eq!(after, " M add.py\nfirst\nAdd, not subtract\n");
    let seen = seen.lock().unwrap();
    assert!(
        seen.len() == 2 && seen.iter().all(|(head, _)| head.contains(&format!("x-api-key: {KEY}")))
    );
    assert!(seen[1].1.contains("ANTHROPIC_API_KEY=") && !seen[1].1.contains(KEY));
}

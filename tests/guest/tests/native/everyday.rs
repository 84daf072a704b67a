//! What someone who knows Docker types.

use caisson_guest_tests::World;

#[test]
fn commands_are_detached_listed_followed_joined_and_found_by_the_start_of_an_id() {
    let world = World::new();
    let daemon = world.serve();
    let sh = |line: &str| world.sh(line).ok();
    world.write("given/file", "");
    let id = sh("caisson create first --memory 1G --ttl 1h --mount given:/given -u 1000");
    let (job, start) = (daemon.sandbox(id.trim()), &id[4..10]);
    assert_eq!(job.info()["memory_mib"], 1024);
    assert_eq!(
        sh(&format!(
            "caisson rename {start} job; caisson exec job -- stat -c %u /given /given/file"
        )),
        "1000\n1000\n"
    );
    assert_eq!(
        sh("caisson cp -u 7 given job:/new; caisson exec job -- stat -c %u /new /new/file"),
        "7\n7\n"
    );
    assert_eq!(sh("caisson changes job /new"), "A /new\nA /new/file\n");
    assert_eq!(sh("seq 2 | while read x; do caisson exec -n job -- echo $x; done"), "1\n2\n");

    let command = sh("caisson exec -di job -- sh -c 'echo ready; read word; echo $word; exit 3'");
    job.await_output(&format!("/commands/{}", command.trim()), "ready");
    let listed = sh("caisson ps job");
    assert!(listed.lines().count() == 2 && listed.contains("sh -c 'echo ready; read"), "{listed}");
    assert_eq!(sh("caisson logs job"), "ready\n");
    let joined = world.sh("echo typed | caisson attach job");
    assert_eq!((joined.status, &*joined.stdout), (3, "ready\ntyped\n"), "{joined:?}");
    assert_eq!(sh(&format!("caisson logs -f job {}", &command[..10])), "ready\ntyped\n");

    sh("caisson fork job --name try -n 2; caisson rm try-1 try-2; caisson snapshot list");
    assert_eq!(sh("caisson ls --state deleted | grep -c try-"), "2\n");
    sh("caisson allow job example.test; caisson policy explain job https://example.test/");
    world.sh("caisson exec job -- sh -c 'true; wget -q http://other.test/'");
    let denied = sh("caisson trace job --verdict deny");
    assert!(denied.contains("$ sh -c 'true; wget") && !denied.contains("stat -c"), "{denied}");
    let misused = world.cli(&["secret", "set", "name", "hunter2"]);
    assert!(!misused.stderr.contains("hunter2"));
    misused.refused(1, &["stdin"]);
}

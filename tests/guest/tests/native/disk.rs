//! The operator's view on the command line: owners in lists, `usage`, `df` and `prune`.

use caisson_guest_tests::{Terminal, World, text};
use serde_json::{Value, json};

/// The cells of the row that starts with this word.
fn row<'a>(table: &'a str, first: &str) -> Vec<&'a str> {
    let line = table.lines().find(|line| line.starts_with(first));
    let cells = line.unwrap_or_else(|| panic!("{first} in {table}")).split("  ");
    cells.map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

#[test]
fn the_operator_sees_whose_each_thing_is_and_a_prune_asks_before_it_deletes_more_than_caches() {
    let world = World::new();
    let daemon = world.serve();
    let token = world.cli(&["key", "create", "--name", "ci", "--sandboxes", "8"]).ok();
    let as_key =
        |line: &str| world.sh(&format!("export CAISSON_TOKEN={}; {line}", token.trim())).ok();
    let id = as_key("caisson volume create data >&2; caisson create job");
    let stray = as_key("caisson snapshot job");
    let (id, stray) = (id.trim(), stray.trim());

    for (list, item) in [("ls", id), ("snapshot ls", stray), ("volume ls --all", "data")] {
        assert_eq!(row(&world.sh(&format!("caisson {list}")).ok(), item).last(), Some(&"ci"));
        assert!(!as_key(&format!("caisson {list}")).contains("OWNER"));
    }
    let own = world.cli(&["volume", "ls"]);
    assert!(!own.stdout.contains("data") && own.stderr.contains("keys have 1 more"), "{own:?}");
    assert_eq!(row(&world.cli(&["usage"]).ok(), "ci")[1..5], ["1/8", "1", "512", "1"]);
    as_key("caisson rm job");

    world.write("data/notes\u{1b}[2J", "mine");
    let df = world.cli(&["df"]).ok();
    assert_eq!(row(&df, "snapshots")[4], "caisson prune --snapshots");
    assert!(df.contains("\nnotes") && !df.contains('\u{1b}'), "{df}");

    let count = || daemon.get("/snapshots").json(200)["items"].as_array().unwrap().len();
    assert_eq!(world.cli(&["prune"]).ok(), "nothing to prune\n");
    world.cli(&["prune", "--snapshots"]).refused(1, &["nothing was removed", "--yes"]);
    let planned = world.cli(&["prune", "--snapshots", "--dry-run", "--json"]).ok();
    let planned: Value = serde_json::from_str(&planned).unwrap();
    assert_eq!((text(&planned["items"][0]["id"]), &planned["items"][1]), (stray, &json!(null)));
    for (answer, status, left) in [("\r", 1, 2), ("y\r", 0, 1)] {
        let mut terminal = Terminal::run(&world, &[], &["prune", "--snapshots"]);
        assert!(terminal.expect("", "[y/N]").contains(stray));
        terminal.press(answer);
        assert_eq!((terminal.status(), count()), (Some(status), left));
    }
}

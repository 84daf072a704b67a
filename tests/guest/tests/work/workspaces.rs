//! A repository of 20,000 files.

use caisson_guest_tests::World;

const CHANGES: &str = r"echo edited >1/1; rm 2/2; mv 3/3 '3/é 3'; chmod +x 4/4; mv 5 'five é'; rm -r 6
    mkdir -p new/deep; printf '\0\377\r\n' >new/deep/binary; ln -s ../1/1 new/link; touch 7/*; echo x >7/ignored.log";

#[test]
fn the_trees_are_equal_afterwards_and_only_what_changed_is_read() {
    let world = World::new();
    for number in 0..20_000 {
        world.write(&format!("repo/{}/{}", number / 100, number % 100), format!("{number}\n"));
    }
    world.write("changes", CHANGES);
    world.sh("cd repo; echo '*.log' >.gitignore; git init -q; git add .; git -c gc.auto=0 commit -qm first; cp -a . ../expected").ok();
    world
        .sh(r#"caisson run --workspace repo --apply -- sh -ec "$(cat changes)"
        cd expected; sh -e ../changes; rm 7/ignored.log; cd ..
        diff -r --no-dereference -x .git repo expected
        modes() { (cd "$1"; find . -name .git -prune -o -printf '%m %p\n' | sort); }
        diff <(modes repo) <(modes expected)"#)
        .ok();

    // All that the daemon sends for a diff passes through a relay that counts it.
    let daemon = world.serve();
    let job = daemon.sandbox(world.sh("caisson create --workspace repo").ok().trim());
    job.sh("echo again >1/1");
    let address = daemon.url.trim_start_matches("http://").to_owned();
    let (sender, counts) = std::sync::mpsc::channel();
    let relay = caisson_rig::Scripted::tcp(move |mut client| {
        let mut server = std::net::TcpStream::connect(&address)?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || {
            std::io::copy(&mut from, &mut to).and(to.shutdown(std::net::Shutdown::Both))
        });
        sender.send(std::io::copy(&mut server, &mut client)?).map_err(std::io::Error::other)
    });
    let patch = world.sh(&format!(
        "CAISSON_URL=127.0.0.1:{} CAISSON_TOKEN={} caisson diff {}",
        relay.port(),
        daemon.token,
        job.id
    ));
    assert!(patch.ok().ends_with("-edited\n+again\n"));
    // The sandbox, the folders' digests, one folder's list, and one file.
    let sent: Vec<u64> =
        std::iter::from_fn(|| counts.recv_timeout(std::time::Duration::from_secs(3)).ok())
            .collect();
    println!("bytes of each answer: {sent:?}");
    assert!((4..=5).contains(&sent.len()) && sent.iter().sum::<u64>() < 100_000, "{sent:?}");
}

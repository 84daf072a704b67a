//! OCI images: from registries, layouts and `docker save` archives.

pub mod layout;
mod registries;
mod tokens;
mod tree;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use caisson_guest_tests::{Daemon, Ran, World, files_holding, items, text};
use caisson_rig::{Server, basic};
use serde_json::{Value, json};
use tar::EntryType::Symlink;

use self::layout::{Layout, Tar, digest};

const LOGIN: &str = "ann:s3same-Street";
/// The smallest disk is the quickest to fill.
const LIMITS: &str = "[limits]\nimage_mib = 128\nguest_timeout_seconds = 600\n";

fn names(daemon: &Daemon) -> Vec<String> {
    let images = items(&daemon.get("/images").json(200));
    images.iter().map(|image| text(&image["name"]).into()).collect()
}

fn set_secret(daemon: &Daemon, name: &str, value: &str, host: &str) {
    let secret = json!({"value": value, "hosts": [host]});
    daemon.call("PUT", &format!("/secrets/{name}"), secret.to_string()).bytes(204);
}

fn flip_a_byte(path: &std::path::Path) {
    let mut bytes = fs::read(path).unwrap();
    bytes[40] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Cuts short the largest of the layers that `build` adds, and gives its path.
fn damage(world: &World, build: impl FnOnce()) -> PathBuf {
    let before = world.files("layers");
    build();
    let new = world.files("layers").into_iter().filter(|name| !before.contains(name));
    let new = new.map(|name| world.data().join("layers").join(name));
    let layer = new.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    fs::remove_file(&layer).and_then(|()| fs::write(&layer, "damaged")).unwrap();
    layer
}

#[test]
fn an_image_whose_layer_is_damaged_is_built_again_as_it_was() {
    let world = World::empty();
    let (user, password) = LOGIN.split_once(':').unwrap();
    let registry = Server::docker_registry(&world.ca, "allowed.test", user, password);
    let (host, layout) = (format!("allowed.test:{}", registry.port()), Layout::new(&world));
    let shell = Tar::new().program("bin/sh", "/bin/busybox").bytes();
    let push = |version: &str| {
        let image = layout.image("amd64", json!({"Env": [version]}), &[("", &shell)]);
        layout.push(&host, LOGIN, "latest", &image);
    };
    let daemon = world.serve();
    let build = |body: Value| drop(daemon.post("/images", body).json(201));
    let app = json!({"name": "app", "from": format!("{host}/app"), "secret": "login"});
    set_secret(&daemon, "login", LOGIN, "allowed.test");
    push("VERSION=1");
    let first = damage(&world, || build(app.clone()));
    let second = damage(&world, || build(app.clone()));

    push("VERSION=2");
    set_secret(&daemon, "login", "ann:guess", "allowed.test");
    let words = ["is damaged", "caisson image build", "refused the credentials"];
    daemon.post("/sandboxes", json!({"image": "app"})).problem(422, "corrupt", &words);
    set_secret(&daemon, "login", LOGIN, "allowed.test");
    assert_eq!(daemon.create(json!({"image": "app"})).sh("echo $VERSION"), "1\n");
    assert!(!first.exists() && !second.exists());
}

#[test]
fn a_built_in_image_whose_layer_is_damaged_is_built_again() {
    let world = World::new();
    for name in world.files("layers") {
        fs::remove_file(world.data().join("layers").join(name)).unwrap();
    }
    assert_eq!(world.cli(&["run", "--", "echo", "whole"]).ok(), "whole\n");
}

#[test]
fn a_pulled_image_is_the_tree_that_umoci_unpacks_and_a_bad_one_is_no_image() {
    let world = World::new();
    world.configure(LIMITS);
    let (user, password) = LOGIN.split_once(':').unwrap();
    let registry = Server::docker_registry(&world.ca, "allowed.test", user, password);
    let host = format!("allowed.test:{}", registry.port());

    let mut layout = Layout::new(&world);
    let [first, second, third] = tree::layers();
    let config =
        json!({"Env": ["PATH=/bin", "MOTTO=a=b"], "WorkingDir": "/etc/work", "User": "ann"});
    let app = layout.image("amd64", config, &[("gzip", &first), ("zstd", &second), ("", &third)]);
    // This umoci reads no zstd.
    let plain = layout.image("amd64", json!({}), &[("", &first), ("", &second), ("", &third)]);
    let foreign = layout.image("arm64", json!({}), &[("", &third)]);
    let (both, foreigners) = (layout.index(&[&foreign, &app]), layout.index(&[&foreign]));
    let altered = layout.image("amd64", json!({}), &[("", &Tar::new().file("a", "b").bytes())]);
    let zeros = Tar::new().file("zeros", vec![0; 128 << 20]).bytes();
    let bomb = layout.image("amd64", json!({}), &[("zstd", &zeros)]);
    for (tag, image) in [
        ("latest", &both),
        ("arm", &foreign),
        ("arms", &foreigners),
        ("altered", &altered),
        ("bomb", &bomb),
    ] {
        layout.push(&host, LOGIN, tag, image);
        layout.tag(tag, image);
    }
    layout.tag("plain", &plain);
    let victim = layout.read(&altered)["layers"][0].clone();
    let hex = &text(&victim["digest"])["sha256:".len()..];
    let stored = format!("store/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]);
    flip_a_byte(&registry.dir().join(stored));
    flip_a_byte(&layout.path(&victim));

    let daemon = world.serve();
    set_secret(&daemon, "good", LOGIN, "allowed.test");
    set_secret(&daemon, "wrong", "ann:guess", "allowed.test");
    set_secret(&daemon, "elsewhere", LOGIN, "other.test");
    let build = |tail: &str, secret: Value| {
        let from = format!("{host}/app{tail}");
        daemon.post("/images", json!({"name": "app", "from": from, "secret": secret}))
    };
    let good = || json!("good");
    let invalid = "invalid_request";
    build("", json!(null)).problem(400, invalid, &["wants credentials", "docker login"]);
    build("", json!("wrong")).problem(400, invalid, &["refused the credentials", "\"wrong\""]);
    build("", json!("elsewhere")).problem(400, invalid, &["cannot be sent to allowed.test"]);
    build(":absent", good()).problem(404, "not_found", &["the tag \"absent\" was not found"]);
    let unknown = digest(b"");
    build(&format!("@{unknown}"), good()).problem(404, "not_found", &[&unknown]);
    build("@sha256:12", good()).problem(400, invalid, &["invalid reference"]);
    build(":arm", good()).problem(400, invalid, &["another architecture", "linux/arm64"]);
    build(":arms", good()).problem(400, invalid, &["another architecture", "linux/arm64"]);
    build(":altered", good()).problem(422, "corrupt", &[hex, "altered"]);
    build(":bomb", good()).problem(413, "too_large", &["expand past", "limits.image_mib"]);
    let local = |from: &str| world.cli(&["image", "build", "local", "--from", from]);
    local("oci:layout:altered").refused(1, &[hex, "altered"]);
    local("./layout:absent").refused(1, &["\"absent\" was not found", "plain"]);
    local("./layout").refused(1, &["several images"]);
    local("./config.toml").refused(1, &["not a whole tar archive"]);
    daemon.post("/sandboxes", json!({"image": "nope"})).problem(404, "not_found", &["there are"]);
    assert_eq!(names(&daemon), ["base", "busybox", "code", "docker"]);

    let image = build("", good()).json(201);
    assert_eq!((&image["digest"], text(&image["state"])), (&both["digest"], "ready"));
    let sandbox = daemon.create(json!({"image": "app"}));
    let settings = sandbox.sh("echo $MOTTO $PWD $(busybox id -u):$(busybox id -g)");
    assert_eq!(settings, "a=b /etc/work 1000:2000\n");
    let listed = sandbox.run(json!({"argv": ["sh", "/list"], "user": "root"}));
    let expected = tree::by_umoci(&world, "plain");
    assert_eq!((text(&listed["stdout"]), text(&listed["stderr"])), (&*expected, ""));
    for present in ["user.binary=0x000aff", "security.capability=", "across ./data/two", "/early"] {
        assert!(expected.contains(present), "{present} in {expected}");
    }
    for absent in ["gone", "removed", "hidden", "three", "stale", ".wh."] {
        assert!(!expected.contains(absent), "{absent} in {expected}");
    }

    // A failed build leaves the image that had the name, and a known digest is not fetched again.
    build(":altered", good()).problem(422, "corrupt", &[]);
    let pinned = build(&format!("@{}", text(&both["digest"])), good()).json(201);
    assert_eq!(pinned["digest"], both["digest"]);
    assert!(local("oci:layout:latest").ok().starts_with("local is ready"));
    assert_eq!(names(&daemon), ["app", "base", "busybox", "code", "docker", "local"]);
    daemon.stop();
    assert!(!daemon.log().contains(password));
    assert_eq!(files_holding(&world.data(), password.as_bytes()), ["secrets.db"]);
}

#[test]
fn an_image_with_no_shell_runs_after_a_broken_pull_and_from_a_saved_archive() {
    let world = World::empty();
    // No `image_mib`: here the builder's disk is sized from the layers.
    world.configure(&LIMITS.replace("image_mib = 128", ""));
    let (user, password) = LOGIN.split_once(':').unwrap();
    let registry = tokens::serve(&world, user, password, |_: &str, _| None);
    let host = registry.host();
    let proxy = Server::tinyproxy("me", "secret");
    let config = fs::read_to_string(world.path("config.toml")).unwrap();
    let through = format!("[upstream]\nproxy = 'http://me:secret@127.0.0.1:{}'", proxy.port());
    world.write("config.toml", config.replace("[upstream]", &through));

    let layout = Layout::new(&world);
    let program = Tar::new().program("echo", "/bin/busybox").bytes();
    let config = json!({"Entrypoint": ["/echo", "no"], "Cmd": "shell"});
    let unpadded = &Tar::new().file("last", "x").bytes()[..513];
    let image = layout.image("amd64", config, &[("zstd", &program), ("gzip", unpadded)]);
    let reference = format!("{host}/app@{}", text(&image["digest"]));
    let run = || world.cli(&["run", "--image", &reference]);

    let auth = basic(user, password).replace("Basic ", "");
    world.write(".docker/config.json", json!({"auths": {&host: {"auth": auth}}}).to_string());
    run().refused(125, &["broke", "pull again"]);
    assert_eq!(run().ok(), "no shell\n");
    let seen = registry.heads();
    let downloads: Vec<_> = seen.iter().filter(|head| head.starts_with("GET /file:")).collect();
    let resumed =
        |cuts| seen.iter().any(|it| it.contains(&format!("bytes={}-", cuts * tokens::CUT)));
    assert!((1..=tokens::CUTS).all(resumed), "{seen:#?}");
    assert!(downloads.iter().all(|head| !head.contains("uthorization")), "{seen:#?}");
    assert!(proxy.log().contains(&format!("CONNECT 127.0.0.1:{}", registry.port())));

    // What `docker save` wrote before it wrote layouts. The second layer is a link to the first.
    let config = json!({"Entrypoint": [""], "Cmd": ["/echo", "saved"]});
    let twice = layout.image("amd64", config, &[("gzip", &program), ("gzip", &program)]);
    let packed = fs::read(layout.path(&layout.read(&twice)["layers"][0])).unwrap();
    let config = fs::read(layout.path(&layout.read(&twice)["config"])).unwrap();
    let name = format!("{}.json", &digest(&config)["sha256:".len()..]);
    let list =
        json!([{"Config": name, "RepoTags": ["app:1"], "Layers": ["a/layer.tar", "b/layer.tar"]}]);
    let saved = (Tar::new().file(&name, &config).file("a/layer.tar", packed))
        .add(Symlink, "b/layer.tar", 0o777, 0, b"../a/layer.tar")
        .file("manifest.json", list.to_string());
    let saved = world.write("saved.tar", saved.bytes());
    assert_eq!(world.cli(&["run", "--image", "./saved.tar:app:1"]).ok(), "saved\n");
    Ran::of(Command::new("truncate").args(["-s", "100000"]).arg(saved), b"").ok();
    world.cli(&["image", "pull", "saved.tar"]).refused(1, &["cut short"]);
}

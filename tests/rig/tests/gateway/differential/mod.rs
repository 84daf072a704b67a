//! The differential test. Go's and Node's clients send the same seeded traffic to nginx and to Go's
//! server, directly and through the gateway. What arrives and what comes back must agree.

mod compare;
mod traffic;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use caisson_rig::{Offer, Outcome, Server, TIME_LIMIT, pattern};
use serde_json::{Value, json};

use self::traffic::Random;
use crate::world::World;

const CLIENTS: [&str; 2] = ["./client", "node client.mjs"];

struct Upstream {
    server: Server,
    host: String,
    offer: Offer,
    is_nginx: bool,
}

/// One client's exchanges with one upstream.
struct Session<'a> {
    client: &'static str,
    wants_http2: bool,
    upstream: &'a Upstream,
    /// How many are under way at once. With 0, all are opened and then read in turn.
    lanes: usize,
    exchanges: Vec<Value>,
}

/// The lines of JSON that clients or servers wrote, by the id of their exchange.
type Lines = HashMap<String, Vec<Value>>;

fn by_id(text: &str) -> Lines {
    let mut lines = Lines::new();
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let line: Value = serde_json::from_str(line).unwrap();
        lines.entry(line["id"].as_str().unwrap().into()).or_default().push(line);
    }
    lines
}

fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gateway/differential").join(file)
}

/// Builds the programs, and starts each server in each version.
fn start(world: &World) -> Vec<Upstream> {
    for file in ["client.go", "client.mjs", "server.go"] {
        fs::copy(source(file), world.home().join(file)).unwrap();
    }
    world.sh("go build client.go && go build server.go").ok();
    let (program, mut upstreams) = (world.home().join("server"), Vec::<Upstream>::new());
    for is_nginx in [false, true] {
        for offer in [Offer::Plain, Offer::Http1, Offer::Http2] {
            let kind = if is_nginx { "nginx" } else { "go" };
            let host = format!("{offer:?}.{kind}.test").to_lowercase();
            let server = match is_nginx {
                true => {
                    Server::default_nginx(&world.ca, &host, offer, Some(upstreams[0].server.port()))
                }
                false => Server::web_program(&world.ca, &host, offer, &program),
            };
            for (name, size) in traffic::FILES.into_iter().filter(|_| is_nginx) {
                let content = pattern::pieces(size as u64).collect::<Vec<_>>().concat();
                fs::write(server.dir().join("www").join(name), content).unwrap();
            }
            world.serve(&host, if offer == Offer::Plain { 80 } else { 443 }, server.port());
            upstreams.push(Upstream { server, host, offer, is_nginx });
        }
    }
    upstreams
}

impl Session<'_> {
    /// Its exchanges, each with its id in the run `way`.
    fn numbered(&self, way: &str, number: usize) -> impl Iterator<Item = (String, &Value)> {
        self.exchanges.iter().enumerate().map(move |(at, it)| (format!("{way}-{number}-{at}"), it))
    }

    fn speaks_http2(&self, is_direct: bool) -> bool {
        self.wants_http2 && (!is_direct || self.upstream.offer == Offer::Http2)
    }

    /// Runs it, and gives what its client printed.
    fn run(&self, world: &World, way: &str, number: usize) -> String {
        let (Upstream { server, host, offer, .. }, is_direct) = (self.upstream, way == "direct");
        let (scheme, port) = if *offer == Offer::Plain { ("http", 80) } else { ("https", 443) };
        let address = if is_direct {
            format!("127.0.0.1:{}", server.port())
        } else {
            format!("{host}:{port}")
        };
        let exchanges = self.numbered(way, number).map(|(id, exchange)| {
            let mut exchange = exchange.clone();
            exchange["id"] = id.into();
            exchange
        });
        let session = json!({
            "origin": format!("{scheme}://{host}"), "address": address, "lanes": self.lanes,
            "http2": self.speaks_http2(is_direct), "exchanges": exchanges.collect::<Vec<_>>(),
        });
        world.write("session.json", session.to_string());
        let mut command =
            if is_direct { Command::new("timeout") } else { world.command("timeout") };
        if is_direct {
            command
                .current_dir(world.home())
                .env_clear()
                .env("PATH", std::env::var("PATH").unwrap());
            command.envs(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|it| (it, world.ca.file())));
        }
        command
            .arg(TIME_LIMIT.as_secs().to_string())
            .args(self.client.split(' '))
            .arg("session.json");
        let Outcome { code, stdout, stderr } = Outcome::of(&mut command);
        assert_eq!(code, Some(0), "{way}, {}: {stderr}", self.name());
        stdout
    }

    fn name(&self) -> String {
        let Self { client, upstream, lanes, .. } = self;
        let version = if self.wants_http2 { 2 } else { 1 };
        format!("`{client}` in HTTP/{version} to {} in {lanes} lanes", upstream.host)
    }
}

/// What the servers have noted, once nginx has caught up with `ids`. No event marks that.
fn arrivals(upstreams: &[Upstream], ids: &[(String, &Upstream)]) -> HashMap<String, Lines> {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        let read =
            |it: &Upstream| by_id(&fs::read_to_string(it.server.dir().join("arrived")).unwrap());
        let noted: HashMap<_, _> = upstreams.iter().map(|it| (it.host.clone(), read(it))).collect();
        if ids.iter().all(|(id, at)| noted[&at.host].contains_key(id)) || Instant::now() > deadline
        {
            return noted;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Runs each session both ways, and describes each exchange that differs.
fn differences(world: &World, upstreams: &[Upstream], sessions: &[Session<'_>]) -> Vec<String> {
    let (mut printed, mut ids) = (String::new(), Vec::new());
    for (number, session) in sessions.iter().enumerate() {
        for way in ["direct", "gateway"] {
            printed += &session.run(world, way, number);
            ids.extend(session.numbered(way, number).map(|(id, _)| (id, session.upstream)));
        }
    }
    let (outcomes, noted, mut differences) =
        (by_id(&printed), arrivals(upstreams, &ids), Vec::new());
    for (number, session) in sessions.iter().enumerate() {
        let upstream = session.upstream;
        let both = session.numbered("direct", number).zip(session.numbered("gateway", number));
        for ((direct, exchange), (gateway, _)) in both {
            let seen = |id: &String| {
                let (got, is_direct) = (&outcomes[id][0], *id == direct);
                // Behind nginx it is noted twice.
                let lines = upstreams.iter().flat_map(|it| noted[&it.host].get(id)).flatten();
                let arrived: Vec<_> = lines.map(|it| compare::arrival(it, is_direct)).collect();
                json!({ "arrived": arrived, "came back": compare::outcome(got) })
            };
            let (expected, found) = (seen(&direct), seen(&gateway));
            // Two runs that fail alike would agree, and so would two in one version.
            let must_break =
                exchange["ending"] == "cut" || exchange["ending"] == "mute" && !upstream.is_nginx;
            let spoken =
                noted[&upstream.host].get(&gateway).map(|it| it[0]["version"] == "HTTP/2.0");
            let version = &outcomes[&gateway][0]["version"];
            let is_as_planned = (expected["came back"] == "broken") == must_break
                && expected["came back"]["status"] != 408
                && spoken == Some(upstream.offer == Offer::Http2)
                && (version.is_null() || (version == 2) == session.wants_http2);
            if expected != found || !is_as_planned {
                let [direct, gateway] = [&direct, &gateway].map(|id| &outcomes[id][0]["broken"]);
                differences.push(format!(
                    "{}: {exchange}\n direct:  {expected} {direct}\n gateway: {found} {gateway}",
                    session.name()
                ));
            }
        }
    }
    differences
}

#[test]
fn what_arrives_and_what_comes_back_is_the_same_through_the_gateway() {
    let is_long = std::env::var_os("CAISSON_TEST_LONG").is_some();
    let any = if is_long { SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() } else { 1 };
    let seed = std::env::var("CAISSON_TEST_SEED").map_or(any, |it| it.parse().unwrap());
    println!("CAISSON_TEST_SEED={seed}");
    let (world, mut random) = (World::allowing("'*.test'"), Random(seed));
    let (upstreams, mut sessions) = (start(&world), Vec::new());
    for (upstream, client) in upstreams.iter().flat_map(|it| CLIENTS.map(|client| (it, client))) {
        let Upstream { offer, is_nginx, .. } = *upstream;
        for wants_http2 in [false, true].into_iter().filter(|it| !it || offer != Offer::Plain) {
            let session =
                |lanes, exchanges| Session { client, wants_http2, upstream, lanes, exchanges };
            // nginx ends a connection after 1,000 requests, and takes 128 streams.
            let shapes = match (is_long, offer) {
                (true, Offer::Http2) => vec![(1, 50), (30, 1100), (200, 300)],
                (true, _) => vec![(1, 50), (8, 150), (200, 300)],
                (false, Offer::Http2) if wants_http2 => vec![(200, 200)],
                (false, _) => vec![(random.pick(&[1, 8, 30]), 50)],
            };
            for (lanes, count) in shapes {
                let exchanges = (0..count).map(|_| traffic::exchange(&mut random, is_nginx));
                sessions.push(session(lanes, exchanges.collect()));
            }
            if is_long || offer == Offer::Http2 && wants_http2 && is_nginx == (client == CLIENTS[0])
            {
                sessions.push(session(0, traffic::for_a_slow_reader(is_nginx)));
            }
        }
    }
    let count: usize = sessions.iter().map(|it| it.exchanges.len()).sum();
    let found = differences(&world, &upstreams, &sessions);
    let first = found[..found.len().min(10)].join("\n\n");
    assert!(found.is_empty(), "{} of {count} differ:\n{first}", found.len());
    assert!(!is_long || count >= 10_000);
    println!("{count} exchanges agree");
}

#[test]
fn the_comparison_finds_what_a_rule_drops() {
    let world = World::allowing("{ host = '*.test', query = false }");
    let (upstreams, mut random) = (start(&world), Random(1));
    let exchanges: Vec<_> = (0..30).map(|_| traffic::exchange(&mut random, false)).collect();
    let has_query = |it: &&Value| it["target"].as_str().unwrap().contains('?');
    let with_query = exchanges.iter().filter(has_query).count();
    let (client, upstream) = (CLIENTS[0], &upstreams[0]);
    let session = Session { client, wants_http2: false, upstream, lanes: 4, exchanges };
    assert!((1..30).contains(&with_query));
    assert_eq!(differences(&world, &upstreams, &[session]).len(), with_query);
}

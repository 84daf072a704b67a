//! Makes up exchanges from a seed: what a client is to send, and how the server is to answer.

use serde_json::{Value, json};

#[rustfmt::skip]
const SEGMENTS: &[&str] = &[
    "v1", "a%2Fb", "@scope%2fname", "a%20b", "a+b", "caf%C3%A9", "caf\u{e9}", "a;v=1", "a,b", "",
    "a:b", "~me", "(1)", "[2]", "{id}", "a|b", "a^b", "*", "!$&'=", "\"q\"", "<id>", "`c`", "x.tar.gz",
];
#[rustfmt::skip]
const PARAMETERS: &[&str] = &[
    "q=stars:>1000", "q=a<b", "filter={\"a\":[1,2]}", "name=\"x\"", "a[]=1", "a[]=2", "", "flag",
    "q=a+b%20c", "q=100%", "%zz", "next=https://b.test/?x=/../y", "q=caf\u{e9}", "e=`a`|^\\", "==",
];
const REQUEST_HEADERS: &[(&str, &str)] = &[
    ("Accept", "text/html, application/json;q=0.9, */*;q=0.1"),
    ("Accept-Encoding", "gzip, br"),
    ("Authorization", "Bearer a.b-c_d=="),
    ("Cookie", "a=1; b=\"two\"; c="),
    ("Content-Type", "multipart/form-data; boundary=\"--x y\""),
    ("Referer", "https://b.test/?q=<a>"),
    ("X-Empty", ""),
    ("X-Twice", "one"),
    ("X-Twice", "two, three"),
    ("X-Spaces", "a  b\tc"),
    ("x-lower", "caf\u{e9}"),
    ("X_Underscore", "1"),
    ("X.Dot", "1"),
    ("X-Forwarded-For", "192.0.2.1"),
];
const RESPONSE_HEADERS: &[(&str, &str)] = &[
    ("Set-Cookie", "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"),
    ("Set-Cookie", "b=2; HttpOnly"),
    ("Location", "/next?q=<a>"),
    ("Content-Encoding", "br"),
    ("Content-Disposition", "attachment; filename=\"caf\u{e9}.txt\""),
    ("Www-Authenticate", "Basic realm=\"a, b\""),
    ("Link", "</a>; rel=next, </b>; rel=last"),
    ("X-Empty", ""),
    ("X_Underscore", "1"),
];
/// Of nginx, with their sizes.
pub const FILES: [(&str, usize); 3] = [("empty", 0), ("a b+c.txt", 5000), ("large", 4_000_000)];

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from(mixed ^ mixed >> 31).unwrap() % bound
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    fn joined(&mut self, all: &[&str], separator: &str) -> String {
        (0..self.below(4)).map(|_| self.pick(all)).collect::<Vec<_>>().join(separator)
    }

    fn headers(&mut self, all: &[(&str, &str)]) -> Vec<Value> {
        all.iter().filter(|_| self.one_in(3)).map(|it| json!(it)).collect()
    }

    /// Mostly small, and now and then over a frame, a window or a buffer.
    fn size(&mut self) -> usize {
        let most = if self.one_in(60) { 1_000_000 } else { self.pick(&[10, 300, 5000, 70_000]) };
        1 + self.below(most)
    }

    fn query(&mut self) -> String {
        if self.one_in(3) { String::new() } else { format!("?{}", self.joined(PARAMETERS, "&")) }
    }
}

/// A request with no body.
fn request(method: &str, target: &str, headers: Vec<Value>) -> Value {
    json!({ "method": method, "target": target, "headers": headers, "size": 0, "sized": true })
}

/// Has `server.go` give `reply`.
fn answered(mut exchange: Value, reply: Value) -> Value {
    let header = json!(["X-Reply", reply.to_string()]);
    exchange["headers"].as_array_mut().unwrap().push(header);
    exchange["ending"] = reply["ending"].clone();
    exchange
}

pub fn exchange(random: &mut Random, is_nginx: bool) -> Value {
    if is_nginx && random.one_in(4) { for_nginx(random) } else { for_program(random, is_nginx) }
}

/// What nginx answers by itself.
fn for_nginx(random: &mut Random) -> Value {
    let mut headers = random.headers(REQUEST_HEADERS);
    let path = random.pick(&["/empty", "/a%20b+c.txt", "/./a%20b%2Bc.txt", "/none", "/", "/large"]);
    if path == "/large" || random.one_in(4) {
        let range = random.pick(&["bytes=0-0", "bytes=100-70000", "bytes=-500", "bytes=9999999-"]);
        headers.push(json!(["Range", range]));
    }
    if random.one_in(8) {
        headers.push(json!(["If-None-Match", "*"]));
    }
    let method = random.pick(&["GET", "GET", "GET", "HEAD", "POST"]);
    let mut exchange = request(method, &(path.to_owned() + &random.query()), headers);
    if method == "POST" {
        // It is refused unread, and the largest for its size.
        exchange["size"] = if random.one_in(10) { 1_100_000 } else { random.size() }.into();
    }
    exchange
}

fn for_program(random: &mut Random, is_behind_nginx: bool) -> Value {
    let endings = ["early", "close", "mute", "cut", "hold", "hold-later"];
    // An early answer to nginx races with the reset for what is unread. nginx gives its own.
    let endings = &endings[usize::from(is_behind_nginx)..];
    let ending = if random.one_in(15) { random.pick(endings) } else { "" };
    let method = match ending {
        // A client may repeat any other that fails.
        "early" | "mute" | "cut" => "POST",
        "hold" | "hold-later" => random.pick(&["GET", "POST"]),
        _ => random
            .pick(&["GET", "GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "PROPFIND"]),
    };
    let target = format!("/app/{}{}", random.joined(SEGMENTS, "/"), random.query());
    let mut headers = random.headers(REQUEST_HEADERS);
    if random.one_in(20) {
        headers.push(json!(["X-Long", "long".repeat(1500)]));
    }
    let has_body = !matches!(method, "GET" | "HEAD" | "DELETE");
    let (size, sized) = (if has_body { random.size() } else { 0 }, !random.one_in(3));
    // Go's server closes the connection on more that it has not read.
    let size = if ending == "early" { size.min(50_000) } else { size };
    // nginx has neither trailers nor `Expect` in HTTP/2.
    let is_plain = is_behind_nginx || !ending.is_empty() || method == "HEAD";
    if has_body && !is_plain && random.one_in(8) {
        headers.push(json!(["Expect", "100-continue"]));
    }
    let trailer = if has_body && !sized && !is_plain && random.one_in(2) { "sent" } else { "" };

    let status = match ending {
        "" => random.pick(&[200, 200, 200, 201, 204, 302, 304, 401, 404, 418, 429, 500, 503, 599]),
        _ => 200,
    };
    let is_empty = matches!(status, 204 | 304) || ending.is_empty() && random.one_in(10);
    let length = if is_empty { 0 } else { 1 + random.size() };
    let mut reply = json!({
        "status": status, "size": length, "sized": ending == "cut" || random.one_in(2),
        "piece": random.pick(&[30, 1000, 16_384, 1_000_000]).max(length / 100),
        "headers": random.headers(RESPONSE_HEADERS), "ending": ending,
    });
    if !is_plain && !is_empty && reply["sized"] == false && random.one_in(3) {
        reply["trailer"] = "given".into();
        headers.push(json!(["Te", "trailers"]));
    }
    let mut exchange = request(method, &target, headers);
    (exchange["size"], exchange["sized"]) = (size.into(), sized.into());
    exchange["trailer"] = trailer.into();
    exchange["abandoned"] = ending.starts_with("hold").into();
    answered(exchange, reply)
}

/// Events of 30 bytes, and twelve downloads that are read before them.
pub fn for_a_slow_reader(is_nginx: bool) -> Vec<Value> {
    let from_program = |size: usize, piece: usize| {
        let headers = [["X-Accel-Buffering", "no"]];
        let reply = json!({ "status": 200, "size": size, "piece": piece, "headers": headers });
        answered(request("GET", "/app/", Vec::new()), reply)
    };
    let download = match is_nginx {
        true => request("GET", "/large", Vec::new()),
        false => from_program(4_000_000, 100_000),
    };
    [vec![from_program(600_000, 30)], vec![download; 12]].concat()
}

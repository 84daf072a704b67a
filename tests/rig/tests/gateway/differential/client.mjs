// Runs the session in a file with Node's own clients, and prints what came back for each exchange.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import tls from "node:tls";

const content = createHash("shake256", { outputLength: 4 << 20 }).update("content").digest();
// Node takes and gives the bytes of a head as Latin-1.
const toBytes = (text) => Buffer.from(text).toString("latin1");
const toText = (bytes) => Buffer.from(bytes, "latin1").toString();

function byName(pairs) {
  const fields = {};
  for (const [name, value] of pairs) (fields[name] ??= []).push(value);
  return fields;
}

function received(raw) {
  const pairs = raw.flatMap((name, at) => (at % 2 ? [] : [[name, toText(raw[at + 1])]]));
  return byName(pairs.filter(([name]) => !name.startsWith(":")));
}

function headersOf(exchange, encode) {
  const headers = byName(exchange.headers.map(([name, value]) => [name, encode(value)]));
  if (exchange.id) headers["X-Id"] = [exchange.id];
  if (exchange.size && exchange.sized) headers["Content-Length"] = [`${exchange.size}`];
  if (exchange.trailer) headers.Trailer = ["X-Sum"];
  return Object.fromEntries(Object.entries(headers).map(([k, v]) => [k, v.length > 1 ? v : v[0]]));
}

function upload(request, exchange, headers) {
  const send = () => request.end(content.subarray(0, exchange.size));
  if (headers.Expect) request.once("continue", send);
  else send();
}

function overHttp1(origin, host, port) {
  const library = origin.protocol === "https:" ? https : http;
  const agent = new library.Agent({ keepAlive: true });
  const send = (exchange, signal) =>
    new Promise((resolve, reject) => {
      // A head that is sent ahead of its body is written as UTF-8.
      const encode = exchange.headers.some(([name]) => name === "Expect") ? String : toBytes;
      const headers = { Host: origin.host, ...headersOf(exchange, encode) };
      if (exchange.size && !exchange.sized) headers["Transfer-Encoding"] = "chunked";
      const [method, path, servername] = [exchange.method, encode(exchange.target), origin.host];
      const options = { host, port, servername, agent, method, path, headers, signal };
      const request = library.request(options).on("error", reject);
      // An upload can fail after its response has come, when Node no longer listens to the socket.
      request.on("socket", (socket) => request.reusedSocket || socket.on("error", () => {}));
      request.on("response", (body) => {
        const [status, trailers] = [body.statusCode, () => body.rawTrailers];
        resolve({ version: 1, status, headers: body.rawHeaders, body, trailers });
      });
      if (exchange.trailer) request.addTrailers({ "X-Sum": exchange.trailer });
      upload(request, exchange, headers);
    });
  return { send, close: () => agent.destroy() };
}

function overHttp2(origin, host, port) {
  let current;
  const connection = () => {
    if (!current || current.closed || current.destroyed) {
      const options = { host, port, servername: origin.host, ALPNProtocols: ["h2"] };
      const createConnection = () => tls.connect(options);
      current = http2.connect(origin, { createConnection, maxSessionMemory: 1000 });
      current.on("error", () => {});
    }
    return current;
  };
  const send = (exchange, signal) =>
    new Promise((resolve, reject) => {
      const headers = { ":method": exchange.method, ":path": toBytes(exchange.target) };
      Object.assign(headers, { ":authority": origin.host }, headersOf(exchange, toBytes));
      const options = { endStream: !exchange.size, waitForTrailers: !!exchange.trailer, signal };
      const body = connection().request(headers, options);
      let [trailers, isAnswered] = [[], false];
      body.on("error", () => {});
      body.on("wantTrailers", () => body.sendTrailers({ "x-sum": exchange.trailer }));
      body.on("trailers", (_fields, _flags, raw) => (trailers = raw));
      body.on("response", (fields, _flags, headers) => {
        isAnswered = true;
        resolve({ version: 2, status: fields[":status"], headers, body, trailers: () => trailers });
      });
      // Node leaves it to its user to send again what the server never began.
      body.on("close", () => {
        if (isAnswered) return;
        const isUnbegun = body.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM;
        if (isUnbegun) resolve(send(exchange, signal));
        else reject(new Error(`reset with ${body.rstCode}`));
      });
      if (exchange.size) upload(body, exchange, headers);
    });
  return { send, close: () => current.destroy() };
}

async function read(sending) {
  try {
    const { version, status, headers, body, trailers } = await sending;
    const digest = createHash("sha256");
    let size = 0;
    for await (const piece of body.iterator({ destroyOnReturn: false })) {
      digest.update(piece);
      size += piece.length;
    }
    if (body.rstCode) throw new Error(`reset with ${body.rstCode}`);
    const fields = { headers: received(headers), trailers: received(trailers()) };
    return { version, status, ...fields, body: `${size} ${digest.digest("hex")}` };
  } catch (error) {
    return { broken: error.message };
  }
}

// Gives up once the server holds the request, and asks whether the server has noticed.
async function abandon(send, exchange) {
  const asking = { method: "GET", target: "/app/", size: 0 };
  const wait = (event) => read(send({ ...asking, headers: [["X-Await", `${event} ${exchange.id}`]] }));
  const controller = new AbortController();
  read(send(exchange, controller.signal));
  await wait("held");
  controller.abort();
  return wait("ended");
}

const print = (exchange, outcome) => console.log(JSON.stringify({ id: exchange.id, ...outcome }));

const session = JSON.parse(readFileSync(process.argv[2]));
const over = session.http2 ? overHttp2 : overHttp1;
const { send, close } = over(new URL(session.origin), ...session.address.split(":"));
const queue = session.exchanges.values();
const lane = async () => {
  for (const exchange of queue) {
    print(exchange, await (exchange.abandoned ? abandon(send, exchange) : read(send(exchange))));
  }
};
await Promise.all(Array.from({ length: session.lanes }, lane));
// With no lanes, all are opened, and then read from the last to the first.
const opened = Array.from(queue, (exchange) => [exchange, send(exchange)]);
await Promise.allSettled(opened.map(([, sending]) => sending));
for (const [exchange, sending] of opened.reverse()) print(exchange, await read(sending));
close();

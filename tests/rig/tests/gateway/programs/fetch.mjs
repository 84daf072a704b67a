// Fetches a greeting, then sends a download back while it is still arriving.
const greeting = await fetch("https://api.test/");
const { body } = await fetch("https://api.test/bytes/3000000");
const count = await fetch("https://api.test/sink", { method: "POST", body, duplex: "half" });
process.stdout.write((await greeting.text()) + (await count.text()));

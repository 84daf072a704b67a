// Numbers and times, for people.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const NUMBER = new Intl.NumberFormat("en");
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), UNITS.length - 1);
  return `${Number((count / 1024 ** power).toFixed(1))}\u00a0${UNITS[power]}`;
}

/** @param {number} count */
export const mebibytes = (count) => bytes(count * 1024 ** 2);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 86400
    ? `${Math.floor(seconds / 3600)} h`
    : counted(Math.floor(seconds / 86400), "day");
}

/** @param {string} time */
export const secondsUntil = (time) => (Date.parse(time) - Date.now()) / 1000;

/** @param {string} time */
export const ago = (time) =>
  secondsUntil(time) > -60 ? "just now" : `${duration(-secondsUntil(time))} ago`;

/** @param {string} time */
export const clock = (time) => CLOCK.format(new Date(time));

/**
 * A code such as `host_not_allowed`, as words.
 * @param {string} code
 */
export const words = (code) => code.replaceAll("_", " ");

/** @param {{ name?: string | null, id: string }} thing */
export const nameOf = (thing) => thing.name ?? thing.id;

/**
 * Where a request or a connection goes, such as `https://example.com/x`.
 * @param {{ protocol?: string | null, host?: string | null, port?: number | null, path?: string | null }} to
 */
export function target({ protocol, host, port, path }) {
  const usual = { http: 80, ws: 80, https: 443, wss: 443 }[protocol ?? ""];
  return `${protocol ? `${protocol}://` : ""}${host ?? "…"}${port && port !== usual ? `:${port}` : ""}${path ?? ""}`;
}

// Keeps the session in this tab alone. A cookie would not do: it ignores ports, and so would reach a
// guest's server that is forwarded to this machine.

/** @typedef {{ token: string, key: string | null, key_name: string | null, expires_at: string }} Session */

const ITEM = "caisson.session";

/** @returns {Session | null} */
export const session = () => JSON.parse(sessionStorage.getItem(ITEM) ?? "null");

export const isOperator = () => session()?.key === null;

/** @param {Session} started */
export const keepSession = (started) => sessionStorage.setItem(ITEM, JSON.stringify(started));

/**
 * Forgets the session, and tells the page.
 * @param {string} [why]
 */
export function dropSession(why) {
  sessionStorage.removeItem(ITEM);
  dispatchEvent(new CustomEvent("signedout", { detail: why }));
}

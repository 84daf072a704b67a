// The names of keys, for the operator's lists.

import { list } from "./api.js";
import { nameOf } from "./format.js";
import { isOperator } from "./session.js";

/** @import { Key } from './types.js' */

/**
 * Gives a function from a record's `key` to its owner's name.
 * @param {AbortSignal} [signal]
 */
export async function ownerNames(signal) {
  /** @type {Key[]} */
  const keys = isOperator() ? await list("/keys", signal) : [];
  const names = new Map(keys.map((key) => [key.id, nameOf(key)]));
  return (/** @type {string | null | undefined} */ key) =>
    key ? (names.get(key) ?? key) : "operator";
}

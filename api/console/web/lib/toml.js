// Writes a policy's rules as they would stand in a policy file.

/**
 * @param {unknown} value
 * @returns {string}
 */
export function inlineToml(value) {
  if (Array.isArray(value)) return `[${value.map(inlineToml).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const key = (/** @type {string} */ name) => (/^[\w-]+$/.test(name) ? name : JSON.stringify(name));
  const fields = Object.entries(value).filter(([, it]) => it !== null);
  return `{ ${fields.map(([name, it]) => `${key(name)} = ${inlineToml(it)}`).join(", ")} }`;
}

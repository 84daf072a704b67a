// Makes visible the characters that would hide, reorder or restyle the text around them.

const HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** @param {string} character */
function spelledOut(character) {
  const code = character.codePointAt(0) ?? 0;
  const usual = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character];
  if (code < 0x80) return usual ?? `\\x${code.toString(16).padStart(2, "0")}`;
  return `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
}

/**
 * For a name, a path or a header, in which a line break is suspect too.
 * @param {string} text
 */
export const visible = (text) => text.replace(HIDDEN, spelledOut);

/**
 * For output and bodies, which keep their lines and tabs.
 * @param {string} text
 */
export const visibleLines = (text) =>
  text
    .replaceAll("\r\n", "\n")
    .replace(HIDDEN, (it) => (it === "\n" || it === "\t" ? it : spelledOut(it)));

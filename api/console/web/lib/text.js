// Makes visible the characters that would hide, reorder or restyle the text around them.

const HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const CONTROL_PICTURES = 0x2400;

/** @param {string} character */
function picture(character) {
  const code = character.codePointAt(0) ?? 0;
  if (code < 0x20) return String.fromCodePoint(CONTROL_PICTURES + code);
  return `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
}

/**
 * For a name, a path or a header, in which a line break is suspect too.
 * @param {string} text
 */
export const visible = (text) => text.replace(HIDDEN, picture);

/**
 * For output and bodies, which keep their lines and tabs.
 * @param {string} text
 */
export const visibleLines = (text) =>
  text
    .replaceAll("\r\n", "\n")
    .replace(HIDDEN, (it) => (it === "\n" || it === "\t" ? it : picture(it)));

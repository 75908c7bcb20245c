// This module formats binary keys and values, which the API sends as base64.

/** @param {string} base64 */
function decodeBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

const HEX = Array.from({ length: 256 }, (_, byte) => ` ${byte.toString(16).padStart(2, "0")}`);
const PRINTABLE = HEX.map((_, byte) => String.fromCharCode(byte).replace(/[^ -~]/, "."));

/** @param {string} base64 */
export const byteCount = (base64) => (base64.length / 4) * 3 - (base64.slice(-2).split("=").length - 1);

/**
 * Returns at most `most` leading bytes in hexadecimal, as in "00 ff".
 * @param {string} base64
 * @param {number} most
 */
export const hexPrefix = (base64, most) =>
  Array.from(decodeBase64(base64.slice(0, 4 * Math.ceil(most / 3))).subarray(0, most), (byte) => HEX[byte]).join("").trimStart();

/**
 * Returns the bytes as they are written in a URL, as in "%00%ff".
 * @param {string} base64
 */
export const percentEncodeBase64 = (base64) => Array.from(decodeBase64(base64), (byte) => HEX[byte].replace(" ", "%")).join("");

/** @param {string} base64 */
export const base64ToText = (base64) => new TextDecoder().decode(decodeBase64(base64));

/**
 * Yields the lines of a hex dump. Each line has a byte position, 16 bytes in hexadecimal, and the same bytes as
 * ASCII.
 * @param {string} base64
 */
export function* hexDump(base64) {
  const bytes = decodeBase64(base64);
  for (let at = 0; at < bytes.length; at += 16) {
    let [digits, letters] = ["", ""];
    for (let i = at; i < at + 16; i++) {
      digits += i < bytes.length ? HEX[bytes[i]] : "   ";
      letters += i < bytes.length ? PRINTABLE[bytes[i]] : "";
    }
    yield [at.toString(16).padStart(6, "0"), " ", digits, "  ", letters, "\n"].join("");
  }
}

// This module splits valid JSON text into substrings without parsing the values. JSON.parse is unsuitable because it
// rounds large numbers, drops repeated names, reorders keys and decodes escapes.

/** @typedef {"name" | "string" | "number" | "literal" | "mark" | "space"} Kind */
/** @typedef {{kind: Kind, text: string}} Piece */

/** Values nested deeper than this are printed on one line, which limits how much whitespace formatting can add. */
const MAX_INDENT = 16;
const WORD = /[^\s,:\]}]*/y;

/**
 * @param {string} text
 * @param {number} at
 */
function skipSpace(text, at) {
  while (text.charCodeAt(at) <= 32) at++;
  return at;
}

/**
 * Returns the index just after the token that starts at index `at`.
 * @param {string} text
 * @param {number} at
 */
function tokenEnd(text, at) {
  if (at >= text.length) throw new SyntaxError("the JSON text is cut short");
  if (text[at] === '"') {
    for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
    return at + 1;
  }
  if ("{}[],:".includes(text[at])) return at + 1;
  WORD.lastIndex = at + 1;
  WORD.test(text);
  return WORD.lastIndex;
}

/**
 * Returns the index just after the value that starts at index `at`, including any nested values.
 * @param {string} text
 * @param {number} at
 */
function valueEnd(text, at) {
  let depth = 0;
  do {
    at = skipSpace(text, at);
    const first = text[at];
    if (first === "{" || first === "[") depth++;
    else if (first === "}" || first === "]") depth--;
    at = tokenEnd(text, at);
  } while (depth > 0);
  return at;
}

/**
 * Returns the JSON text of each element of an array. For an object, it returns the text of the names and values,
 * alternating.
 * @param {string} text
 */
export function items(text) {
  const found = [];
  let at = skipSpace(text, skipSpace(text, 0) + 1);
  while (text[at] !== "]" && text[at] !== "}") {
    const end = valueEnd(text, at);
    found.push(text.slice(at, end));
    at = skipSpace(text, end);
    if (text[at] === "," || text[at] === ":") at = skipSpace(text, at + 1);
  }
  return found;
}

/**
 * Returns an object's members as pairs of the decoded name and the JSON text of the value.
 * @param {string} text
 */
export function objectMembers(text) {
  const parts = items(text);
  /** @type {[string, string][]} */
  const pairs = [];
  for (let i = 0; i < parts.length; i += 2) pairs.push([JSON.parse(parts[i]), parts[i + 1]]);
  return pairs;
}

/**
 * @param {string} text
 * @returns {Generator<Piece>}
 */
export function* tokens(text) {
  for (let at = skipSpace(text, 0); at < text.length; ) {
    const end = tokenEnd(text, at);
    const next = skipSpace(text, end);
    yield { kind: tokenKind(text[at], text[next]), text: text.slice(at, end) };
    at = next;
  }
}

/**
 * @param {string} first
 * @param {string | undefined} following
 * @returns {Kind}
 */
function tokenKind(first, following) {
  if (first === '"') return following === ":" ? "name" : "string";
  if ("{}[],:".includes(first)) return "mark";
  return "tfn".includes(first) ? "literal" : "number";
}

/**
 * Returns the JSON text with the whitespace between its tokens removed.
 * @param {string} text
 */
export const compact = (text) => Array.from(tokens(text), (token) => token.text).join("");

/**
 * Yields the tokens of the JSON text, with line breaks and indentation inserted between them.
 * @param {string} text
 * @returns {Generator<Piece>}
 */
export function* indented(text) {
  let depth = 0;
  let previous = "";
  for (const token of tokens(text)) {
    const opened = previous === "{" || previous === "[";
    const closes = token.text === "}" || token.text === "]";
    if (opened) depth++;
    const breaks = (opened !== closes || previous === ",") && depth <= MAX_INDENT;
    if (closes) depth--;
    if (breaks) yield { kind: "space", text: `\n${"  ".repeat(depth)}` };
    else if (previous === ":") yield { kind: "space", text: " " };
    yield token;
    previous = token.text;
  }
}

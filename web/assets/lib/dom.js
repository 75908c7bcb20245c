// This module is a small virtual DOM. It updates only the nodes that differ from the last draw, so focus, selection
// and scroll positions survive a refresh. Strings become text nodes and attribute values, and are never parsed as
// markup.

/** @typedef {Tag | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {() => Child} View */

/**
 * Props are an element's attributes, with four special cases. `key` identifies the element among its siblings, `on…`
 * is an event handler after which the page is redrawn, `style` holds CSS properties, and `mounted` is called with a
 * new element once it is in the page.
 * @typedef {{[name: string]: unknown, key?: string | number, style?: Record<string, string>, mounted?: (element: any) => void}} Props
 */

const SVG_TAGS = new Set(["svg", "path"]);

export class Tag {
  /**
   * @param {string} name
   * @param {Props} props
   * @param {(Tag | string)[]} children
   */
  constructor(name, props, children) {
    this.name = name;
    this.props = props;
    this.children = children;
  }
}

/**
 * Returns a Tag that describes an element. A child that is null, undefined or false becomes an empty text node, so
 * its siblings keep their indexes and their DOM elements are reused.
 * @param {string} selector a tag name with classes, as in "button.primary"
 * @param {Props | Child} [first]
 * @param {Children} rest
 */
export function h(selector, first, ...rest) {
  const [name, ...classes] = selector.split(".");
  const hasProps = typeof first === "object" && first?.constructor === Object;
  const props = hasProps ? { .../** @type {Props} */ (first) } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Tag(name, props, flattenChildren(hasProps ? rest : [/** @type {Child} */ (first), rest]));
}

/**
 * @param {Child} child
 * @param {(Tag | string)[]} into
 */
function flattenChildren(child, into = []) {
  if (Array.isArray(child)) for (const each of child) flattenChildren(each, into);
  else into.push(child instanceof Tag ? child : child === false ? "" : String(child ?? ""));
  return into;
}

/**
 * Maps each DOM element to the Tag that it was last drawn from.
 * @type {WeakMap<EventTarget, Tag>}
 */
const drawn = new WeakMap();
/** @type {(() => void)[]} */
const afterDraw = [];
let draw = () => {};
let scheduled = false;

/**
 * Makes `view` the content of `root`. The view is called for the next frame, and again after every `redraw`.
 * @param {Element} root
 * @param {View} view
 */
export function mount(root, view) {
  draw = () => {
    scheduled = false;
    const focused = document.activeElement;
    patchChildren(root, flattenChildren(view()));
    // Restore the focus, which an element loses when it is moved among its siblings.
    if (focused instanceof HTMLElement && document.activeElement === document.body) focused.focus({ preventScroll: true });
    for (const task of afterDraw.splice(0)) task();
  };
  redraw();
}

/** Schedules a draw for the next animation frame. Several calls before that frame cause only one draw. */
export function redraw() {
  if (!scheduled) requestAnimationFrame(() => draw());
  scheduled = true;
}

/**
 * @param {Element} parent
 * @param {(Tag | string)[]} children
 */
function patchChildren(parent, children) {
  const old = [...parent.childNodes];
  const byKey = new Map(old.map((node) => [drawn.get(node)?.props.key, node]));
  const nodes = children.map((child, i) => {
    if (typeof child === "string") return patchText(old[i], child);
    return patchElement(child.props.key === undefined ? old[i] : byKey.get(child.props.key), child);
  });
  /** @type {Set<Node>} */
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node | undefined} node
 * @param {string} text
 */
function patchText(node, text) {
  if (!(node instanceof Text)) return new Text(text);
  if (node.data !== text) node.data = text;
  return node;
}

/**
 * @param {Node | undefined} node
 * @param {Tag} tag
 */
function patchElement(node, tag) {
  const before = node && drawn.get(node);
  const fits = before?.name === tag.name && before.props.key === tag.props.key;
  const element = fits ? /** @type {HTMLElement} */ (node) : createElement(tag);
  if (before === tag) return element;
  drawn.set(element, tag);
  patchChildren(element, tag.children); // first, because a select's value can only name an existing option
  const old = fits ? before.props : {};
  for (const name in { ...old, ...tag.props }) patchProp(element, name, old[name], tag.props[name]);
  return element;
}

/** @param {Tag} tag */
function createElement({ name, props }) {
  const element = SVG_TAGS.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  if (props.mounted) afterDraw.push(() => props.mounted?.(element));
  return element;
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {unknown} before
 * @param {unknown} value
 */
function patchProp(element, name, before, value) {
  if (before === value || name === "key" || name === "mounted") return;
  if (name.startsWith("on")) {
    element.addEventListener(name.slice(2), handleEventAndRedraw);
  } else if (name === "style") {
    element.style.cssText = "";
    for (const [property, text] of Object.entries(value ?? {})) element.style.setProperty(property, text);
  } else if (name === "value" || name === "checked") {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? "");
  } else if (value == null || (value === false && !name.startsWith("aria-"))) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, String(value));
  }
}

/**
 * @this {Element}
 * @param {Event} event
 */
function handleEventAndRedraw(event) {
  const handler = drawn.get(this)?.props[`on${event.type}`];
  if (typeof handler === "function") handler(event);
  redraw();
}

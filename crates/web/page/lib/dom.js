// Makes elements, and brings those on the page up to date in place. Text is only ever set as text.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/** @type {WeakMap<Element, Attributes>} */
const given = new WeakMap();

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child instanceof Node) return [child];
  return child === false || child == null || child === '' ? [] : [document.createTextNode(String(child))];
}

/** @param {HTMLElement} element @param {Attributes} attributes */
function dress(element, attributes) {
  const before = given.get(element) ?? {};
  for (const name of new Set([...Object.keys(before), ...Object.keys(attributes)])) {
    const value = attributes[name];
    if (value === before[name] || name === 'key') continue;
    // The content security policy allows a style to be set only in this way.
    if (name === 'style') element.style.cssText = String(value ?? '');
    else if (name.startsWith('on')) Reflect.set(element, name, value ?? null);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : String(value));
  }
  given.set(element, attributes);
}

/**
 * A `key` tells an element from its siblings when they are patched.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  dress(element, attributes);
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${(node instanceof Element && given.get(node)?.key) || ''}`;
}

/** @param {Element} parent @param {Node[]} wanted */
function reconcile(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), identity);
  const nodes = wanted.map(node => {
    const old = spare.get(identity(node))?.pop();
    if (old instanceof HTMLElement && node instanceof HTMLElement) {
      dress(old, given.get(node) ?? {});
      reconcile(old, [...node.childNodes]);
    } else if (old && old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
    return old ?? node;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Gives an element these children. Those that it has are kept where they match, and with them the focus, the selection
 * and the scroll.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, nodesOf(children));
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : byId('main')).focus({ preventScroll: true });
  }
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

// Building the page. A string always becomes a text node, so no data is ever read as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * An element. A function under `onclick` or the like is a listener, and `false` leaves an attribute out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (value !== false && value !== undefined)
      node.setAttribute(name, value === true ? "" : `${value}`);
  }
  return fill(node, ...children);
}

/**
 * Replaces the children of `parent`.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().flatMap((child) => child || []));
  return parent;
}

/**
 * The same, but it keeps the nodes that have not changed, and with them focus, selection and scrolling.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function refresh(parent, ...children) {
  patch(parent, element("div", {}, ...children));
}

/** @param {Node} shown @param {Node} wanted */
function patch(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  olds.slice(news.length).forEach((old) => old.remove());
  news.forEach((fresh, index) => {
    const old = olds[index];
    if (!old) shown.appendChild(fresh);
    else if (old.cloneNode().isEqualNode(fresh.cloneNode())) patch(old, fresh);
    else old.replaceWith(fresh);
  });
}

/**
 * The address of a page.
 * @param {"streams" | "editor" | "queries"} section
 * @param {string} name
 */
export function address(section, name) {
  return `#/${section}/${encodeURIComponent(name)}`;
}

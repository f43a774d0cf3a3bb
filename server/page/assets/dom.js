// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

const present = (value) => value !== null && value !== undefined && value !== false;
const flatten = (children) => children.flat(Infinity).filter(present);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) element.setAttribute(name, value);
  }
  element.append(...flatten(children));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Gives `parent` these children by changing only what differs, so that focus, selection and scroll
// positions last. Items of a list that may shift need a `data-key`.
export function render(parent, ...children) {
  const wanted = document.createDocumentFragment();
  wanted.append(...flatten(children));
  patchChildren(parent, wanted);
}

const keyOf = (node) => node.dataset?.key;

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const node of [...parent.childNodes]) {
    if (!keys.has(keyOf(node))) node.remove();
  }
  let current = parent.firstChild;
  for (const node of wanted) {
    if (current?.nodeName === node.nodeName && keyOf(current) === keyOf(node)) {
      patch(current, node);
      current = current.nextSibling;
    } else {
      parent.insertBefore(node, current);
    }
  }
  while (current) {
    const next = current.nextSibling;
    current.remove();
    current = next;
  }
}

function patch(node, model) {
  if (node.isEqualNode(model)) return;
  if (node.nodeType === Node.TEXT_NODE) {
    node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, model);
}

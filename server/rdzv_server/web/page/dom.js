// Builds and updates elements. Strings only ever become text nodes, never markup.

/** h("p.muted.small", {title: "..."}, "text", child, [more]). Absent children are skipped. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

/** Changes only what differs, so that a refresh keeps the selection, focus and open tracebacks. */
export function show(parent, ...children) {
  const wanted = present(children);
  const old = [...parent.childNodes];
  wanted.forEach((node, index) => (index < old.length ? update(old[index], node) : parent.append(node)));
  old.slice(wanted.length).forEach((node) => node.remove());
}

function update(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof Element) || old.nodeName !== wanted.nodeName || old.id !== wanted.id) {
    old.replaceWith(wanted);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, [...wanted.childNodes]);
}

export function number(value) {
  return BigInt(value).toLocaleString("en");
}

export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function link(job, rank) {
  return `#${new URLSearchParams(rank === undefined ? { job } : { job, rank })}`;
}

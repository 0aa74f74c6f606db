// Small helpers for building the page. Strings given to them are always text, never markup.

export const $ = (selector) => document.querySelector(selector);

/** A new element with these properties and children. Children that are falsy are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** One of the symbols in index.html. */
export function icon(name) {
  const namespace = 'http://www.w3.org/2000/svg';
  const svg = document.createElementNS(namespace, 'svg');
  svg.setAttribute('viewBox', '0 0 24 24');
  svg.setAttribute('class', 'glyph');
  svg.setAttribute('aria-hidden', 'true');
  svg.appendChild(document.createElementNS(namespace, 'use')).setAttribute('href', `#icon-${name}`);
  return svg;
}

export function iconButton(name, label, onclick) {
  const properties = {type: 'button', className: 'icon', title: label, onclick};
  const button = element('button', properties, icon(name));
  button.setAttribute('aria-label', label);
  return button;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that another machine loads over plain HTTP has only the older way.
  const fill = (event) => {
    event.clipboardData.setData('text/plain', text);
    event.preventDefault();
  };
  document.addEventListener('copy', fill, {once: true});
  document.execCommand('copy');
}

export function copyButton(label, text) {
  const button = iconButton('copy', label, async () => {
    await copy(text);
    button.replaceChildren(icon('check'));
    setTimeout(() => button.replaceChildren(icon('copy')), 1500);
  });
  return button;
}

/** Makes a text area as tall as its text, within the limits of its style. */
export function fit(area) {
  area.style.height = 'auto';
  area.style.height = `${area.scrollHeight}px`;
}

/** Lets Enter submit the text area's form, except where a screen keyboard has no Shift+Enter. */
export function submitOnEnter(area) {
  area.addEventListener('input', () => fit(area));
  area.addEventListener('keydown', (event) => {
    const plain = event.key === 'Enter' && !event.shiftKey && !event.isComposing;
    if (!plain || matchMedia('(pointer: coarse)').matches) return;
    event.preventDefault();
    area.form.requestSubmit();
  });
}

/** Shows a problem above the page, or with no text takes it away. */
export function notify(text = '') {
  const notice = $('#notice');
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

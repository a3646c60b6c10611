// The parts that pages are made of. A string only ever becomes a text node.

import { age, count, dateTime, span } from './format.js';

const MAX_ROWS = 1000;

/** What the operator has unfolded on this page, which a refresh keeps open. @type {Set<string>} */
const unfolded = new Set();
window.addEventListener('hashchange', () => unfolded.clear());

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((it) => append(parent, it));
  else if (child) parent.append(child);
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren();
  append(parent, children);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is its classes.
 * @param {Child[]} children
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === 'string' ? { className: properties } : properties);
  append(element, children);
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  append(element, children);
  return element;
}

/** @param {string} path */
export const icon = (path) =>
  svg(
    'svg',
    { class: 'icon', viewBox: '0 0 24 24', 'aria-hidden': 'true' },
    svg('path', { d: path }),
  );

/** @param {string} page @param {Record<string, string> | string[][]} params */
export const route = (page, params = {}) =>
  `#/${page}?${new URLSearchParams(params)}`.replace(/\?$/, '');

/** @param {Child} text @param {string} page @param {Record<string, string> | string[][]} params */
export const link = (text, page, params = {}) => el('a', { href: route(page, params) }, text);

/** @param {string} name */
export const topicLink = (name) => link(name, 'topics', { name });

/** @param {string} name */
export const groupLink = (name) => link(name, 'groups', { name });

/** @param {string} term @param {string} topic */
export const searchLink = (term, topic) => link(code(term), 'search', { term, topic });

/** Has the page loaded again. */
export const reload = () => window.dispatchEvent(new Event('reload'));

/** @param {string} page @param {Record<string, string>} params */
export function go(page, params = {}) {
  if (location.hash === route(page, params)) reload();
  else location.hash = route(page, params);
}

/** @param {string} text */
export const code = (text) => el('code', {}, text);

/** @param {Child[]} text */
export const muted = (...text) => el('span', 'muted', text);

/** @param {Child} text @param {Tone} tone */
export const badge = (text, tone) => el('span', `badge ${tone}`, text);

/** @param {string} label @param {() => unknown} onclick @param {string} className */
export const button = (label, onclick, className = '') =>
  el('button', { type: 'button', className, onclick }, label);

/** @param {Child[]} buttons */
export const actions = (...buttons) => el('div', 'actions', buttons);

/** @param {number} atMs */
export function when(atMs) {
  const ahead = atMs - Date.now();
  return el(
    'time',
    { title: dateTime(atMs) },
    ahead >= 1000 ? `in ${span(ahead)}` : ahead > -1000 ? 'now' : `${age(atMs)} ago`,
  );
}

/** @param {string} label @param {HTMLElement} input */
export const field = (label, input) => el('label', 'field', el('span', {}, label), input);

/** @param {[string, string][]} options Values and labels. @param {string} chosen */
export const select = (options, chosen) =>
  el(
    'select',
    {},
    options.map(([value, label]) => el('option', { value, selected: value === chosen }, label)),
  );

/** @param {string} className @param {() => unknown} submit @param {Child[]} children */
export function form(className, submit, ...children) {
  const element = el('form', className, children);
  element.addEventListener('submit', (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

/** @param {Child} title @param {Child} about @param {Child[]} tools */
export const heading = (title, about, ...tools) =>
  el(
    'div',
    'heading',
    el('div', {}, el('h1', { tabIndex: -1 }, title), el('p', 'muted', about)),
    actions(tools),
  );

/** @param {Child} title @param {Child} content @param {Child[]} tools */
export const card = (title, content, ...tools) =>
  el('section', 'card', title && el('header', {}, el('h2', {}, title), actions(tools)), content);

/** @param {string} title @param {Child} hint */
export const empty = (title, hint = '') =>
  el('div', 'empty', el('strong', {}, title), hint && el('p', 'muted', hint));

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) => el('p', `notice ${tone}`, text);

/**
 * The rest of a long list, which is made when it is opened.
 * @param {string} name Tells it from the page's others. @param {string} label @param {() => Child} rest
 */
export function folded(name, label, rest) {
  const content = el('div');
  const details = el('details', { open: unfolded.has(name) }, el('summary', {}, label), content);
  const draw = () => {
    if (details.open && !content.hasChildNodes()) fill(content, rest());
    if (details.open) unfolded.add(name);
    else unfolded.delete(name);
  };
  details.addEventListener('toggle', draw);
  draw();
  return details;
}

/** @param {[string, Child][]} figures */
export const tiles = (figures) =>
  el(
    'dl',
    'tiles',
    figures.map(([label, value]) => el('div', {}, el('dt', {}, label), el('dd', {}, value))),
  );

/** Leaves out those without a value. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  el(
    'dl',
    'facts',
    pairs.map(([label, value]) => value && [el('dt', {}, label), el('dd', {}, value)]),
  );

/**
 * @template T
 * @param {T[]} items
 * @param {[Child, (item: T) => Child, string?][]} columns Each one's title, cell and class.
 * @param {Child} otherwise Shown in place of an empty table.
 * @param {number} first The first item to show.
 * @returns {Child}
 */
export function table(items, columns, otherwise = null, first = 0) {
  if (items.length === 0) return otherwise;
  const head = el(
    'tr',
    {},
    columns.map(([title, , kind]) => el('th', kind, title)),
  );
  const rows = items.slice(first, first + MAX_ROWS).map((item) =>
    el(
      'tr',
      {},
      columns.map(([title, content, kind]) => {
        const cell = el('td', kind, content(item));
        // Where there is no room for a row, its cells stand below each other with their titles.
        if (typeof title === 'string' && title) cell.dataset.title = title;
        return cell;
      }),
    ),
  );
  const next = first + MAX_ROWS;
  return [
    el('div', 'scroll', el('table', {}, el('thead', {}, head), el('tbody', {}, rows))),
    next < items.length &&
      folded(`${head.textContent} ${next}`, count(items.length - next, 'more row'), () =>
        table(items, columns, null, next),
      ),
  ];
}

/**
 * A list, and a field that narrows it. The address keeps the field's text.
 * @template T
 * @param {string} page @param {URLSearchParams} params
 * @param {T[]} items @param {(item: T) => string} textOf @param {(items: T[]) => Child} show
 */
export function filtered(page, params, items, textOf, show) {
  const input = el('input', {
    type: 'search',
    className: 'filter',
    placeholder: 'Filter',
    ariaLabel: 'Filter',
    value: params.get('filter') ?? '',
  });
  const list = el('section', 'card');
  /** @param {string} text */
  const draw = (text) => {
    const wanted = items.filter((item) =>
      textOf(item).toLowerCase().includes(text.trim().toLowerCase()),
    );
    fill(
      list,
      wanted.length === 0 && items.length > 0 ? empty('Nothing matches this filter') : show(wanted),
    );
  };
  // A refresh keeps the field that is shown, and gives it this handler.
  input.oninput = ({ target }) => {
    const filter = /** @type {HTMLInputElement} */ (target).value;
    history.replaceState(null, '', route(page, { filter }));
    draw(filter);
  };
  draw(input.value);
  return { input, list };
}

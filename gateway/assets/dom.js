// The parts that pages are made of. A string only ever becomes a text node.

import { age, count, dateTime, number, span } from './format.js';

const MAX_ROWS = 1000;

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

/** @param {string} page @param {Record<string, string>} params */
export const route = (page, params = {}) =>
  `#/${page}?${new URLSearchParams(params)}`.replace(/\?$/, '');

/** @param {Child} text @param {string} page @param {Record<string, string>} params */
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

/** A count that is worth a look unless it is 0. @param {number} value @param {Tone} tone */
export const flagged = (value, tone) => (value ? badge(number(value), tone) : muted('0'));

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
  el('div', 'heading', el('div', {}, el('h1', {}, title), el('p', 'muted', about)), actions(tools));

/** @param {Child} title @param {Child} content @param {Child[]} tools */
export const card = (title, content, ...tools) =>
  el('section', 'card', title && el('header', {}, el('h2', {}, title), actions(tools)), content);

/** @param {string} title @param {Child} hint */
export const empty = (title, hint = '') =>
  el('div', 'empty', el('strong', {}, title), hint && el('p', 'muted', hint));

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) => el('p', `notice ${tone}`, text);

/** @param {string[]} names Those that did not answer. */
export const incomplete = (names) =>
  names.length > 0 && notice('warn', `This is incomplete: no answer from ${names.join(', ')}.`);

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
 */
export function table(items, columns, otherwise = null) {
  if (items.length === 0) return otherwise;
  const head = el(
    'tr',
    {},
    columns.map(([title, , kind]) => el('th', kind, title)),
  );
  const rows = items.slice(0, MAX_ROWS).map((item) =>
    el(
      'tr',
      {},
      columns.map(([, cell, kind]) => el('td', kind, cell(item))),
    ),
  );
  const more =
    items.length > MAX_ROWS &&
    el('p', 'footer muted', `${count(items.length - MAX_ROWS, 'more row')} not shown.`);
  return [el('div', 'scroll', el('table', {}, el('thead', {}, head), el('tbody', {}, rows))), more];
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
    placeholder: 'Filter',
    ariaLabel: 'Filter',
    value: params.get('filter') ?? '',
  });
  const list = el('section', 'card');
  const draw = () => {
    const wanted = items.filter((item) =>
      textOf(item).toLowerCase().includes(input.value.trim().toLowerCase()),
    );
    fill(
      list,
      wanted.length === 0 && items.length > 0 ? empty('Nothing matches this filter') : show(wanted),
    );
  };
  input.addEventListener('input', () => {
    history.replaceState(null, '', route(page, { filter: input.value }));
    draw();
  });
  draw();
  return { input, list };
}

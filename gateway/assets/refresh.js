// Puts a fresh copy of a page in place of the one that is shown, and keeps the operator's place in it.

import { el, fill } from './dom.js';
import { fitTables } from './layout.js';

const CONTROLS = 'a, button, input, select, summary';
const SCROLLERS = '.scroll, .replica-group, pre';

/** @typedef {{label: string, owner: string, rank: number}} Focus */

/** @param {Element} content @param {Child} page */
export function refresh(content, page) {
  const fresh = el('div', {}, page);
  const { scrollX, scrollY } = window;
  const offsets = [...content.querySelectorAll(SCROLLERS)].map((it) => ({
    left: it.scrollLeft,
    top: it.scrollTop,
  }));
  const [filter, freshFilter] = [content, fresh].map(filterOf);
  if (filter && freshFilter) {
    replaceAround(filter, freshFilter, content);
    filter.oninput = freshFilter.oninput;
    // More may have been typed while the page was loading.
    if (filter.value !== freshFilter.value) filter.dispatchEvent(new Event('input'));
  } else {
    fill(content, [...fresh.childNodes]);
  }
  fitTables();
  content.querySelectorAll(SCROLLERS).forEach((it, index) => it.scrollTo(offsets[index]));
  window.scrollTo(scrollX, scrollY);
}

/** @param {Element} page @returns {HTMLInputElement | null} */
const filterOf = (page) => page.querySelector('input.filter');

/**
 * Replaces all but one field, which never leaves the document: that would end what is being typed,
 * and close a phone's keyboard.
 * @param {Element} kept @param {Element} twin Its copy in the fresh page. @param {Element} content
 */
function replaceAround(kept, twin, content) {
  const [parent, freshParent] = [kept.parentElement, twin.parentElement];
  if (kept === content || !parent || !freshParent) return;
  const siblings = [...freshParent.childNodes];
  for (const old of [...parent.childNodes]) if (old !== kept) old.remove();
  kept.before(...siblings.slice(0, siblings.indexOf(twin)));
  kept.after(...siblings.slice(siblings.indexOf(twin) + 1));
  replaceAround(parent, freshParent, content);
}

/** Describes the focused control, to find it again. @param {Element} content @returns {Focus | undefined} */
export function focusIn(content) {
  const control = document.activeElement;
  if (!control || !content.contains(control)) return undefined;
  const label = labelOf(control);
  const rank = labelled(content, label).findIndex((it) => it === control);
  return { label, owner: ownerOf(control), rank };
}

/**
 * To the same control, or else to that of the row that took its place, or else to the page's title.
 * @param {Element} content @param {Focus | undefined} focus
 */
export function restoreFocus(content, focus) {
  if (!focus || document.activeElement !== document.body) return;
  const alike = labelled(content, focus.label);
  const control =
    alike.find((it) => ownerOf(it) === focus.owner) ??
    alike[Math.min(focus.rank, alike.length - 1)] ??
    content.querySelector('h1');
  control?.focus({ preventScroll: true });
}

/** Without its figures, which change. @param {Element} control */
const labelOf = (control) =>
  `${control.tagName} ${control.ariaLabel ?? control.textContent}`.replace(/[\d,]+/g, '');

/** What its row is about, and where it leads. @param {Element} control */
const ownerOf = (control) =>
  `${control.closest('tr, section')?.querySelector('td, h2')?.textContent} ${control.getAttribute('href')}`;

/** @param {Element} content @param {string} label */
const labelled = (content, label) =>
  /** @type {HTMLElement[]} */ ([...content.querySelectorAll(CONTROLS)]).filter(
    (it) => labelOf(it) === label && !it.matches(':disabled'),
  );

// Lists that a broker gives a page at a time. The address holds where this page starts, and where
// those before it did.

import { el, link, route } from './dom.js';

/** From further back than this, the way leads to the first page. */
const MAX_TRAIL = 20;

/**
 * @template T
 * @typedef {{items: T[], next?: string, missing: string[]}} Slice
 */

/**
 * Reads the page that the address names. If that has been emptied, it goes back to one that has not.
 * @template T
 * @param {string} page @param {Record<string, string>} subject What names the list in an address.
 * @param {URLSearchParams} params
 * @param {(start: string) => Promise<Slice<T>>} read The first page starts at ''.
 */
export async function paged(page, subject, params, read) {
  const isNamed = Object.entries(subject).every(([name, it]) => (params.get(name) ?? '') === it);
  const asked = isNamed ? params.getAll('at') : [];
  const [address, trail] = [location.hash, [...asked]];
  let slice = await firstWithItems(read, trail.at(-1) ?? '');
  while (slice.items.length === 0 && trail.length > 0) {
    trail.pop();
    slice = await firstWithItems(read, trail.at(-1) ?? '');
  }
  /** @param {string[]} starts */
  const at = (starts) => [...Object.entries(subject), ...starts.map((start) => ['at', start])];
  if (trail.length < asked.length && location.hash === address)
    history.replaceState(null, '', route(page, at(trail)));

  const { items, next, missing } = slice;
  const hasNext = next !== undefined && (await firstWithItems(read, next)).items.length > 0;
  const links = [
    trail.length > 1 && link('First page', page, at([])),
    trail.length > 0 && link('Previous page', page, at(trail.slice(0, -1))),
    hasNext && link('Next page', page, at([...trail, next].slice(-MAX_TRAIL))),
  ];
  return { items, missing, pager: links.some(Boolean) && el('p', 'footer pager', links) };
}

/**
 * A broker may give an empty page before the last.
 * @template T
 * @param {(start: string) => Promise<Slice<T>>} read @param {string} start
 */
async function firstWithItems(read, start) {
  let slice = await read(start);
  while (slice.items.length === 0 && slice.next !== undefined) slice = await read(slice.next);
  return slice;
}

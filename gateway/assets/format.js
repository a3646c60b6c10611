// Numbers and times, for people. NaN stands for a figure that is not known.

/** @param {number} value */
export const number = (value) =>
  Number.isNaN(value) ? 'unknown' : Math.round(value).toLocaleString('en');

/** @param {number} value */
export const short = (value) =>
  value.toLocaleString('en', { notation: 'compact', maximumFractionDigits: 1 });

/** @param {number} perSecond */
export const rate = (perSecond) =>
  Number.isNaN(perSecond)
    ? 'unknown'
    : `${perSecond < 10 ? short(perSecond) : number(perSecond)}/s`;

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @param {number} bytes */
export function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** In its two largest units, like "3m 20s". @param {number} ms */
export function span(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  const parts = [Math.floor(s / 86400), Math.floor(s / 3600) % 24, Math.floor(s / 60) % 60, s % 60];
  const first = parts.findIndex(Boolean);
  const named = parts.map((value, index) => value && `${value}${'dhms'[index]}`);
  return first < 0
    ? '<1s'
    : named
        .slice(first, first + 2)
        .filter(Boolean)
        .join(' ');
}

/** @param {number} atMs */
export const age = (atMs) => span(Date.now() - atMs);

/** In the browser's time zone, as a datetime-local field wants it. @param {number} atMs */
export function localTime(atMs) {
  const shifted = new Date(atMs - new Date(atMs).getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? '' : shifted.toISOString().slice(0, 19);
}

/** @param {number} atMs */
export const dateTime = (atMs) => localTime(atMs).replace('T', ' ');

/** @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith('.') ? '' : '.');
}

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

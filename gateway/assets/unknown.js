// What is shown while a part of the cluster does not answer. Unknown is never shown as zero.

import { badge, empty, muted, notice } from './dom.js';
import { number } from './format.js';

/** @param {string[]} missing Those that did not answer. */
export const incomplete = (missing) =>
  missing.length > 0 &&
  notice('warn', `This is incomplete: no answer from ${[...new Set(missing)].join(', ')}.`);

/**
 * In place of an empty list.
 * @param {string[]} missing @param {string} title What holds if nothing is missing. @param {Child} hint
 */
export const noneUnless = (missing, title, hint = '') =>
  missing.length === 0
    ? empty(title, hint)
    : empty('Unknown', `Nothing was found, but there is no answer from ${missing.join(', ')}.`);

/** A sum that may lack a part. @param {number} value @param {boolean | undefined} isPartial */
export function atLeast(value, isPartial) {
  if (!isPartial) return number(value);
  return value > 0 ? `≥ ${number(value)}` : muted('unknown');
}

/** The same, worth a look unless it is 0. @param {number} value @param {boolean | undefined} isPartial @param {Tone} tone */
export const flagged = (value, isPartial, tone) =>
  value > 0 ? badge(atLeast(value, isPartial), tone) : muted(atLeast(value, isPartial));

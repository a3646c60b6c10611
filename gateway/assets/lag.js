// How far a group is behind, and why.

import { badge, groupLink, link, muted, table, topicLink } from './dom.js';
import { age } from './format.js';
import { atLeast, flagged } from './unknown.js';

/** @type {Record<string, [string, Tone]>} */
const CAUSES = {
  LAG_CAUSE_NONE: ['Caught up', 'good'],
  LAG_CAUSE_NO_CONSUMER: ['No consumer', 'bad'],
  LAG_CAUSE_PARKED: ['Parked key', 'bad'],
  LAG_CAUSE_RETRYING: ['Retrying', 'warn'],
  LAG_CAUSE_IN_FLIGHT: ['With a consumer', 'info'],
  LAG_CAUSE_SET_ASIDE: ['Kept for another filter', 'warn'],
  LAG_CAUSE_STALLED: ['Stalled queue', 'bad'],
  LAG_CAUSE_LOCKED: ['Locked by a consumer that left', 'warn'],
  LAG_CAUSE_UNASSIGNED: ['No member reads the queue', 'bad'],
  LAG_CAUSE_SLOW_MEMBER: ['One slow member', 'warn'],
  LAG_CAUSE_BEHIND: ['Catching up', 'info'],
};

/** @param {Subscription} it */
export const lagOf = (it) =>
  it.backlog + it.in_flight + it.retrying + it.set_aside + it.parked_keys;

/** @param {string} cause */
export const causeBadge = (cause) => badge(...(CAUSES[cause] ?? [cause, 'plain']));

/** @param {Subscription} it */
function causeOf({ cause, group, topic, partial }) {
  if (partial && cause === 'LAG_CAUSE_NONE') return badge('Unknown', 'plain');
  const shown = causeBadge(cause);
  return cause === 'LAG_CAUSE_PARKED' ? link(shown, 'parked', { group, topic }) : shown;
}

/** @param {number | undefined} storedAtMs @param {boolean | undefined} isPartial */
export function ageOf(storedAtMs, isPartial) {
  if (!storedAtMs) return muted(isPartial ? 'unknown' : '–');
  return isPartial ? `≥ ${age(storedAtMs)}` : age(storedAtMs);
}

/** @type {[Child, (it: Subscription) => Child, string?][]} */
export const LAG_COLUMNS = [
  ['Lag', (it) => atLeast(lagOf(it), it.partial), 'number'],
  ['Oldest', (it) => ageOf(it.oldest_stored_at_ms, it.partial), 'number'],
  ['Cause', causeOf],
  ['Members', (it) => atLeast(it.member_count, it.partial), 'number'],
  ['In flight', (it) => atLeast(it.in_flight, it.partial), 'number'],
  ['Retrying', (it) => flagged(it.retrying, it.partial, 'warn'), 'number'],
  ['Parked', (it) => flagged(it.parked_keys, it.partial, 'bad'), 'number'],
];

/** The longest wait first. @param {Subscription[]} subscriptions */
export function byUrgency(subscriptions) {
  /** @param {Subscription} it */
  const since = (it) => it.oldest_stored_at_ms ?? Number.MAX_SAFE_INTEGER;
  return [...subscriptions].sort((a, b) => since(a) - since(b) || a.group.localeCompare(b.group));
}

/** @param {Subscription[]} subscriptions @param {Child} otherwise */
export const lagTable = (subscriptions, otherwise) =>
  table(
    byUrgency(subscriptions),
    [
      ['Group', (it) => groupLink(it.group)],
      ['Topic', (it) => topicLink(it.topic)],
      ...LAG_COLUMNS,
    ],
    otherwise,
  );

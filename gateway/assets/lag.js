// How far a group is behind, and why.

import { badge, flagged, groupLink, link, muted, table, topicLink } from './dom.js';
import { age, number } from './format.js';

/** @type {Record<string, [string, Tone]>} */
const CAUSES = {
  LAG_CAUSE_NONE: ['Caught up', 'good'],
  LAG_CAUSE_NO_CONSUMER: ['No consumer', 'bad'],
  LAG_CAUSE_PARKED: ['Parked key', 'bad'],
  LAG_CAUSE_RETRYING: ['Retrying', 'warn'],
  LAG_CAUSE_IN_FLIGHT: ['With a consumer', 'info'],
  LAG_CAUSE_SET_ASIDE: ['Kept for another filter', 'warn'],
  LAG_CAUSE_BEHIND: ['Catching up', 'info'],
};

/** @param {Subscription} it */
export const lagOf = (it) =>
  it.backlog + it.in_flight + it.retrying + it.set_aside + it.parked_keys;

/** @param {Subscription} it */
export function causeOf({ cause, group, topic }) {
  const shown = badge(...(CAUSES[cause] ?? [cause, 'plain']));
  return cause === 'LAG_CAUSE_PARKED' ? link(shown, 'parked', { group, topic }) : shown;
}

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
      ['Lag', (it) => number(lagOf(it)), 'number'],
      [
        'Oldest',
        (it) => (it.oldest_stored_at_ms ? age(it.oldest_stored_at_ms) : muted('–')),
        'number',
      ],
      ['Cause', causeOf],
      ['Members', (it) => number(it.member_count), 'number'],
      ['In flight', (it) => number(it.in_flight), 'number'],
      ['Retrying', (it) => flagged(it.retrying, 'warn'), 'number'],
      ['Parked', (it) => flagged(it.parked_keys, 'bad'), 'number'],
    ],
    otherwise,
  );

// The queues of a classic group: who reads each, how fast, and what holds it up.

import { skipHeadButton } from './actions.js';
import { badge, card, code, el, muted, table, topicLink } from './dom.js';
import { number, rate, span } from './format.js';
import { causeBadge } from './lag.js';

/** @param {QueueProgress} queue */
function lockOf({ lock }) {
  if (!lock) return muted('–');
  const left = !lock.is_member && badge('Has left', 'bad');
  return el(
    'span',
    'words',
    lock.client_id && code(lock.client_id),
    left,
    muted(`ends in ${span(lock.ends_in_ms)}`),
  );
}

/** @param {Subscription} subscription */
export const queuesCard = ({ topic, group, queues }) =>
  queues.length > 0 &&
  card(
    ['Queues of ', topicLink(topic)],
    table(queues, [
      ['Queue', (it) => String(it.queue), 'tight'],
      ['Owner', (it) => (it.owner ? code(it.owner) : muted('–'))],
      ['Lock', lockOf],
      ['Offset', (it) => number(it.offset), 'number'],
      ['Lag', (it) => number(it.end - it.offset), 'number'],
      ['Rate', (it) => rate(it.rate ?? NaN), 'number'],
      ['Stalled', (it) => (it.stalled_ms ? span(it.stalled_ms) : muted('–')), 'number'],
      ['Cause', (it) => causeBadge(it.cause)],
      ['', (it) => it.head !== undefined && skipHeadButton(topic, group, it), 'tight'],
    ]),
  );

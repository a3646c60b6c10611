// A message, in full and as a row's cell.

import { code, el, facts, muted, searchLink } from './dom.js';
import { count, dateTime, size } from './format.js';

/** @type {Record<string, string>} */
const REASONS = {
  REASON_FAILED: 'the consumer reported a failure',
  REASON_NOT_ACKNOWLEDGED: 'the consumer did not answer in time',
  REASON_SKIPPED: 'an operator skipped it',
  REASON_EXPIRED: 'retention ended first',
};

/** @param {{attempts: number, exhaustion?: Exhaustion}} it */
export const whyExhausted = ({ attempts, exhaustion }) =>
  `After ${count(attempts, 'attempt')}: ${REASONS[exhaustion?.reason ?? ''] ?? 'no reason is recorded'}.`;

/** @param {Message} message @param {string} topic */
export const brief = ({ id, keys, body }, topic) =>
  el(
    'div',
    'brief',
    searchLink(id, topic),
    muted([...keys.map((key) => `Key ${key}`), body.text.slice(0, 200)].join(' · ')),
  );

/** @param {Message} message @param {[string, Child][]} place */
export function details(message, place) {
  const { body, keys, message_group } = message;
  const remarks = [
    size(body.stored_bytes),
    body.is_hex && 'in hexadecimal',
    body.is_cut && 'only the start is shown',
  ];
  return el(
    'div',
    'message',
    facts([
      ['Id', code(message.id)],
      [
        'Keys',
        keys.length > 0 &&
          el(
            'span',
            'words',
            keys.map((key) => searchLink(key, '')),
          ),
      ],
      ['Message group', message_group && searchLink(message_group, '')],
      ['Tag', message.tag && code(message.tag)],
      ...place,
      [
        'Made',
        message.born_at_ms > 0 && [
          dateTime(message.born_at_ms),
          message.born_host && [' on ', code(message.born_host)],
        ],
      ],
      ['Trace', message.trace_context && code(message.trace_context)],
      [
        'Properties',
        message.properties.length > 0 &&
          message.properties.map(([name, value]) => el('div', {}, code(`${name} = ${value}`))),
      ],
    ]),
    el(
      'figure',
      {},
      el('figcaption', 'muted', `Body · ${remarks.filter(Boolean).join(' · ')}`),
      el('pre', {}, body.text),
    ),
  );
}

// Clients that the brokers refuse, where the client's library does not tell its application.

import { card, code, el, groupLink, muted, table, when } from './dom.js';
import { sentence } from './format.js';

/** @param {RefusedClient[]} refused */
export const refusalsCard = (refused) =>
  refused.length > 0 &&
  card(
    'Refused clients',
    table(refused, [
      [
        'Client',
        (it) =>
          el('div', 'brief', it.client_id ? code(it.client_id) : muted('No id'), muted(it.host)),
      ],
      ['Group', (it) => it.group && groupLink(it.group)],
      ['Topic', (it) => it.topic && code(it.topic)],
      ['Why', (it) => sentence(it.cause)],
      ['Last', (it) => when(it.last_at_ms), 'tight'],
    ]),
    muted('Their applications may not be told'),
  );

import { call } from '../api.js';
import {
  badge,
  code,
  el,
  empty,
  filtered,
  groupLink,
  heading,
  incomplete,
  muted,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count } from '../format.js';

/** @param {ClientInfo} it */
const textOf = (it) =>
  [
    `${it.access_key}/${it.client_id}`,
    it.address,
    it.broker,
    it.language,
    ...it.topics,
    ...it.groups,
  ].join(' ');

/** @type {Page} */
export async function clients(params) {
  const { clients, missing } = await call('list_clients');
  const { input, list } = filtered('clients', params, clients, textOf, (shown) =>
    table(
      shown,
      [
        [
          'Client',
          (it) =>
            el(
              'div',
              'brief',
              it.client_id ? code(it.client_id) : muted('No id yet'),
              muted(it.address),
            ),
        ],
        ['Library', (it) => `${it.language} ${it.version}`],
        ['Topics', (it) => el('span', 'words', it.topics.map(topicLink))],
        ['Groups', (it) => el('span', 'words', it.groups.map(groupLink))],
        ['Broker', (it) => it.broker],
        [
          'Access',
          (it) =>
            el(
              'span',
              'words',
              it.access_key && code(it.access_key),
              it.tls ? badge('TLS', 'good') : badge('Plain', 'plain'),
            ),
        ],
        ['Connected', (it) => when(it.connected_at_ms), 'tight'],
      ],
      empty('No client is connected'),
    ),
  );
  return [
    heading('Clients', `${count(clients.length, 'connection')} to all brokers`, input),
    incomplete(missing),
    list,
  ];
}

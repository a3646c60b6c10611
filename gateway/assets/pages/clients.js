import { call } from '../api.js';
import {
  badge,
  code,
  el,
  filtered,
  groupLink,
  heading,
  muted,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count } from '../format.js';
import { refusalsCard } from '../refusals.js';
import { incomplete, noneUnless } from '../unknown.js';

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
  const [{ clients, missing }, view] = await Promise.all([
    call('list_clients'),
    call('status', { without_catalog: true }),
  ]);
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
      noneUnless(missing, 'No client is connected'),
    ),
  );
  return [
    heading(
      'Clients',
      `${count(clients.length, 'connection')} to ${missing.length > 0 ? 'the brokers that answered' : 'all brokers'}`,
      input,
    ),
    incomplete(missing),
    refusalsCard(view.refused_clients),
    list,
  ];
}

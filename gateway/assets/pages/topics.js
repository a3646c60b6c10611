import { deleteButton } from '../actions.js';
import { DEAD_LETTER_PREFIX, call, history } from '../api.js';
import { charts } from '../chart.js';
import {
  button,
  card,
  code,
  empty,
  filtered,
  go,
  heading,
  incomplete,
  searchLink,
  table,
  tiles,
  topicLink,
} from '../dom.js';
import { age, count, localTime, number, rate } from '../format.js';
import { lagTable } from '../lag.js';
import { deadLetters } from './dead-letters.js';

/** @param {Topic} it */
const durability = ({ acks, flush }) =>
  `acks ${acks}, flush ${flush}`.replaceAll('MODE_', '').toLowerCase();

/** @type {Page} */
export function topics(params) {
  const name = params.get('name');
  if (name?.startsWith(DEAD_LETTER_PREFIX))
    return deadLetters(new URLSearchParams({ group: name.slice(DEAD_LETTER_PREFIX.length) }));
  return name ? one(name) : all(params);
}

/** @type {Page} */
async function all(params) {
  const [view, measured, { now }] = await Promise.all([call('status'), call('measure'), history()]);
  const retained = new Map(measured.topics.map((it) => [it.topic, it.retained]));
  const { input, list } = filtered(
    'topics',
    params,
    view.topics,
    (it) => it.name,
    (shown) =>
      table(
        shown,
        [
          ['Topic', (it) => topicLink(it.name)],
          ['Sent', (it) => rate(now('topic', it.name).sent), 'number'],
          ['Delivered', (it) => rate(now('topic', it.name).delivered), 'number'],
          ['Lag', (it) => number(now('topic', it.name).lag), 'number'],
          ['Retained', (it) => number(retained.get(it.name) ?? 0), 'number'],
          ['Queues', (it) => number(it.queues * it.replica_groups.length), 'number'],
          ['Replica groups', (it) => it.replica_groups.join(', ')],
          ['Durability', durability],
        ],
        empty('No topics yet', ['Make one with ', code('gimbal topic create NAME'), '.']),
      ),
  );
  return [
    heading('Topics', count(view.topics.length, 'topic'), input),
    incomplete(measured.missing),
    list,
  ];
}

/** @param {string} name */
async function one(name) {
  const [it, { subscriptions }, hot, { points, now }] = await Promise.all([
    call('describe_topic', { name }),
    call('measure'),
    call('list_hot_keys', { topic: name }).catch(() => ({ keys: [], messages: 0 })),
    history({ of: 'topic', name }),
  ]);
  const browse = () => go('search', { topic: name, from: localTime(Date.now() - 600_000) });
  return [
    heading(
      name,
      `Topic in ${it.topic.replica_groups.join(', ')} · ${durability(it.topic)}`,
      button('Browse messages', browse),
      deleteButton('topic', name, "all its messages, and each group's progress in it"),
    ),
    incomplete(it.missing),
    tiles([
      ['Sent', rate(now('topic', name).sent)],
      ['Ever sent', number(it.traffic?.messages ?? 0)],
      ['Retained', number(it.traffic?.retained ?? 0)],
      ['Oldest retained', it.oldest_stored_at_ms ? age(it.oldest_stored_at_ms) : '–'],
      ['Open transactions', number(it.traffic?.transactions ?? 0)],
    ]),
    charts(points),
    card(
      'Groups',
      lagTable(
        subscriptions.filter(({ topic }) => topic === name),
        empty('No group reads this topic'),
      ),
    ),
    hot.keys.length > 0 &&
      card(
        'Busiest message groups',
        table(hot.keys.slice(0, 5), [
          ['Message group', ({ key }) => searchLink(key, name)],
          ['Recent messages', ({ messages }) => number(messages), 'number'],
          ['Share', ({ messages }) => `${number((100 * messages) / hot.messages)} %`, 'number'],
        ]),
      ),
    card(
      'Queues',
      table(it.queues, [
        ['Queue', ({ queue }) => String(queue)],
        ['Replica group', ({ replica_group }) => replica_group],
        ['First offset', ({ start }) => number(start), 'number'],
        ['Next offset', ({ end }) => number(end), 'number'],
      ]),
    ),
  ];
}

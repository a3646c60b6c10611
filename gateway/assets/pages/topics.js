import { deleteButton } from '../actions.js';
import { DEAD_LETTER_PREFIX, NotFound, call, history, ifUnavailable, measure } from '../api.js';
import { charts } from '../chart.js';
import {
  button,
  card,
  code,
  filtered,
  go,
  heading,
  searchLink,
  table,
  tiles,
  topicLink,
} from '../dom.js';
import { count, number, rate } from '../format.js';
import { ageOf, lagOf, lagTable } from '../lag.js';
import { atLeast, incomplete, noneUnless } from '../unknown.js';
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
  const [view, measured, { now }] = await Promise.all([call('status'), measure(), history()]);
  const retained = new Map(measured.topics.map((it) => [it.topic, it.retained]));
  const lag = new Map();
  for (const it of measured.subscriptions) lag.set(it.topic, (lag.get(it.topic) ?? 0) + lagOf(it));
  const answered = new Set(view.replica_groups.map((it) => it.name));
  if (!measured.missing.every((name) => answered.delete(name))) answered.clear();
  /** @param {Map<string, number>} counts @param {Topic} topic */
  const counted = (counts, { name, replica_groups }) =>
    atLeast(counts.get(name) ?? 0, !replica_groups.every((it) => answered.has(it)));
  const isKnown = view.replica_groups.length > 0;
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
          ['Lag', (it) => counted(lag, it), 'number'],
          ['Retained', (it) => counted(retained, it), 'number'],
          ['Queues', (it) => number(it.queues * it.replica_groups.length), 'number'],
          ['Replica groups', (it) => it.replica_groups.join(', ')],
          ['Durability', durability],
        ],
        noneUnless(isKnown ? [] : ['the controllers'], 'No topics yet', [
          'Make one with ',
          code('gimbal topic create NAME'),
          '.',
        ]),
      ),
  );
  return [
    heading('Topics', isKnown && count(view.topics.length, 'topic'), input),
    incomplete(measured.missing),
    list,
  ];
}

/** What the controllers know of a topic whose masters do not answer. @param {string} name */
async function unmeasured(name) {
  const topic = (await call('status')).topics.find((it) => it.name === name);
  if (!topic) throw new NotFound(`this broker knows no topic ${name}`);
  return { topic, queues: [], missing: topic.replica_groups };
}

/** @param {string} name */
async function one(name) {
  /** @type {Replies['describe_topic']} */
  const it =
    (await call('describe_topic', { name }).catch(ifUnavailable(null))) ?? (await unmeasured(name));
  const [{ subscriptions }, hot, { points, now }] = await Promise.all([
    measure(),
    call('list_hot_keys', { topic: name, partial: true }).catch(
      ifUnavailable({ keys: [], messages: 0 }),
    ),
    history({ of: 'topic', name }),
  ]);
  const isPartial = it.missing.length > 0;
  const browse = () => go('search', { topic: name });
  return [
    heading(
      name,
      `Topic in ${it.topic.replica_groups.join(', ')} · ${durability(it.topic)}`,
      button('Browse messages', browse),
      deleteButton(
        'topic',
        name,
        "all its messages, and each group's progress in it",
        it.topic.created,
      ),
    ),
    incomplete(it.missing),
    tiles([
      ['Sent', rate(now('topic', name).sent)],
      ['Ever sent', atLeast(it.traffic?.messages ?? 0, isPartial)],
      ['Retained', atLeast(it.traffic?.retained ?? 0, isPartial)],
      ['Oldest retained', ageOf(it.oldest_stored_at_ms, isPartial)],
      ['Open transactions', atLeast(it.traffic?.transactions ?? 0, isPartial)],
    ]),
    charts(points, now('topic', name)),
    card(
      'Groups',
      lagTable(
        subscriptions.filter(({ topic }) => topic === name),
        noneUnless(it.missing, 'No group reads this topic'),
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
      table(
        it.queues,
        [
          ['Queue', ({ queue }) => String(queue)],
          ['Replica group', ({ replica_group }) => replica_group],
          ['First offset', ({ start }) => number(start), 'number'],
          ['Next offset', ({ end }) => number(end), 'number'],
        ],
        noneUnless(it.missing, 'It has no queue'),
      ),
    ),
  ];
}

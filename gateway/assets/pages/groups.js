import { deleteButton } from '../actions.js';
import { NotFound, call, history, measure } from '../api.js';
import { charts } from '../chart.js';
import {
  badge,
  card,
  code,
  el,
  filtered,
  groupLink,
  heading,
  link,
  table,
  tiles,
  topicLink,
} from '../dom.js';
import { count, rate, span, sum } from '../format.js';
import { LAG_COLUMNS, lagOf, lagTable } from '../lag.js';
import { queuesCard } from '../queues.js';
import { refusalsCard } from '../refusals.js';
import { resetButton } from '../reset.js';
import { atLeast, incomplete, noneUnless } from '../unknown.js';

/** @type {Record<string, string>} */
const ENDINGS = {
  ON_EXHAUSTED_PARK: 'then parks the key',
  ON_EXHAUSTED_DEAD_LETTER: 'then dead-letters',
  ON_EXHAUSTED_RETRY_FOREVER: 'then retries for ever',
};

/** The Rust SDK numbers the members that share a connection. @param {string} memberId */
const connectionOf = (memberId) => memberId.replace(/-\d+$/, '');

/** @type {Page} */
export function groups(params) {
  const name = params.get('name');
  return name ? one(name) : all(params);
}

/** @type {Page} */
async function all(params) {
  const { subscriptions, groups_without_progress: others, missing } = await measure();
  const total = new Set([...subscriptions, ...others].map((it) => it.group)).size;
  const { input, list } = filtered(
    'groups',
    params,
    subscriptions,
    (it) => `${it.group} ${it.topic}`,
    (shown) =>
      lagTable(
        shown,
        noneUnless(
          missing,
          'No group reads a topic yet',
          'A group is made when its first consumer connects.',
        ),
      ),
  );
  return [
    heading(
      'Groups',
      missing.length > 0
        ? 'The longest wait first'
        : `${count(total, 'consumer group')}, the longest wait first`,
      input,
    ),
    incomplete(missing),
    list,
    others.length > 0 &&
      card(
        'Groups without a place in any topic',
        table(others, [
          ['Group', (it) => groupLink(it.group)],
          ['Members', (it) => atLeast(it.member_count, missing.length > 0), 'number'],
          [
            'Why',
            (it) =>
              it.broadcasts
                ? 'It broadcasts, so each member keeps its own offsets.'
                : missing.length > 0
                  ? `Unknown: it may have one in ${missing.join(', ')}.`
                  : 'It has not started to read.',
          ],
        ]),
      ),
  ];
}

/** @param {string} name */
async function one(name) {
  const view = await call('status', { without_catalog: true });
  const refusals = refusalsCard(view.refused_clients.filter((it) => it.group === name));
  const [described, { points, now }] = await Promise.all([
    call('describe_group', { group: name }).catch((error) => {
      if (!(error instanceof NotFound && refusals)) throw error;
    }),
    history({ of: 'group', name }),
  ]);
  if (!described)
    return [
      heading(name, 'This consumer group does not exist, since its consumers are refused.'),
      refusals,
    ];
  const { group, created, subscriptions, dead_letters, missing } = described;
  const isPartial = missing.length > 0;
  /** @param {(it: Subscription) => number} value */
  const total = (value) => atLeast(sum(subscriptions, value), isPartial);
  const delays = [...new Set([group.retry_delays_ms[0], group.retry_delays_ms.at(-1)])]
    .map((ms) => span(ms ?? 0))
    .join(' to ');
  const members = subscriptions.flatMap(({ topic, members }) =>
    members.map((member) => ({ topic, ...member })),
  );
  const unlisted = sum(subscriptions, (it) => it.member_count) - members.length;
  return [
    heading(
      name,
      `Consumer group · ${count(group.max_attempts, 'attempt')}, ${delays} apart, ${ENDINGS[group.on_exhausted]} · ordered by ${described.is_ordered_by_queue ? 'queue' : 'message group'}`,
      deleteButton('group', name, 'its progress and its dead letters', created),
    ),
    incomplete(missing),
    refusals,
    tiles([
      ['Delivered', rate(now('group', name).delivered)],
      // A group without a place has messages to read, or none, and the broker cannot tell.
      ['Lag', atLeast(sum(subscriptions, lagOf), isPartial || subscriptions.length === 0)],
      [
        'Parked keys',
        link(
          total((it) => it.parked_keys),
          'parked',
          { group: name },
        ),
      ],
      ['Dead letters', link(atLeast(dead_letters, isPartial), 'dead-letters', { group: name })],
      ['Expired unread', total((it) => it.expired_unread)],
    ]),
    charts(points, now('group', name)),
    card(
      'Topics',
      table(
        subscriptions,
        [
          ['Topic', (it) => topicLink(it.topic)],
          ...LAG_COLUMNS,
          ['', (it) => resetButton(it.topic, name), 'tight'],
        ],
        noneUnless(
          missing,
          'It has no place in any topic',
          'It has not started to read, or its members broadcast and keep their own offsets.',
        ),
      ),
    ),
    subscriptions.map(queuesCard),
    card(
      'Members',
      table(
        members,
        [
          [
            'Client',
            (it) =>
              el(
                'span',
                'words',
                link(code(it.client_id), 'clients', { filter: connectionOf(it.client_id) }),
                it.shared && badge('Several consumers use this id', 'warn'),
              ),
          ],
          ['Topic', (it) => topicLink(it.topic)],
          ['Filter', (it) => code(it.filter?.sql || it.filter?.tags || '*')],
        ],
        noneUnless(
          missing,
          'No consumer is connected',
          'Messages wait for one until retention ends.',
        ),
      ),
    ),
    unlisted > 0 &&
      el('p', 'muted', `The list is cut short, and leaves out ${count(unlisted, 'member')}.`),
  ];
}

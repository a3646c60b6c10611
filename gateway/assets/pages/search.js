// Where is this message, and why is it stuck?

import { DEAD_LETTER_PREFIX, LoginNeeded, call, measure } from '../api.js';
import {
  badge,
  card,
  code,
  el,
  empty,
  field,
  form,
  go,
  groupLink,
  heading,
  muted,
  notice,
  select,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count, dateTime, number, sentence } from '../format.js';
import { details } from '../message.js';
import { incomplete, noneUnless } from '../unknown.js';
import { deadLettered, verdictOf, withheld } from '../verdict.js';
import { browse } from './browse.js';

const LIMIT = 100;

/** @type {Page} */
export async function search(params) {
  const [term, topic, from, until] = ['term', 'topic', 'from', 'until'].map(
    (name) => params.get(name) ?? '',
  );
  const results = term
    ? byTerm(term, topic)
    : topic || from || until
      ? browse({ topic, from, until }, params.get('cursor') ?? '')
      : card(
          null,
          empty(
            'Search by id, key or time',
            'You will see where each message stands in every group, and why.',
          ),
        );
  const [view, shown] = await Promise.all([
    call('status'),
    Promise.resolve(results).catch((error) => {
      if (error instanceof LoginNeeded) throw error;
      return notice('bad', sentence(error));
    }),
  ]);

  const terms = el('input', {
    type: 'search',
    value: term,
    placeholder: 'Such as order-1042',
  });
  const topics = select(
    [
      ['', 'Every topic'],
      ...view.topics.map(({ name }) => /** @type {[string, string]} */ ([name, name])),
    ],
    topic,
  );
  const [start, end] = [from, until].map((value) =>
    el('input', { type: 'datetime-local', step: '1', value }),
  );
  const times = el('div', 'row', field('Or stored from', start), field('Until', end));
  const offerTimes = () => (times.hidden = terms.value.trim() !== '');
  terms.addEventListener('input', offerTimes);
  offerTimes();
  const submit = () =>
    go('search', {
      topic: topics.value,
      ...(terms.value.trim()
        ? { term: terms.value.trim() }
        : { from: start.value, until: end.value }),
    });
  return [
    heading('Messages', 'Find a message, and see where it stands in every group.'),
    form(
      'card row search',
      submit,
      field('Id, key or message group', terms),
      field('Topic', topics),
      times,
      el('button', 'solid', 'Search'),
    ),
    shown,
  ];
}

/** @param {boolean} cut */
const cutShort = (cut) =>
  cut &&
  notice(
    'warn',
    'This is cut short: a search gives at most 3 MiB, and 1,000 groups for a message.',
  );

/** @param {string} term @param {string} topic */
async function byTerm(term, topic) {
  const [{ messages, missing, cut }, { subscriptions }] = await Promise.all([
    call('find', { term, topic, limit: LIMIT }),
    measure(),
  ]);
  // A dead letter is shown with its original, while that is retained.
  const standings = messages.flatMap((it) => it.queued?.standings ?? []);
  const told = new Set(
    standings
      .filter((it) => it.stage === 'STAGE_DEAD_LETTERED')
      .map((it) => `${DEAD_LETTER_PREFIX}${it.group} ${it.dead_letter_offset}`),
  );
  const shown = messages.filter((it) => !told.has(`${it.topic} ${it.queued?.offset}`));
  if (shown.length === 0) {
    return [
      incomplete(missing),
      card(
        null,
        noneUnless(missing, 'No such message', [
          'No retained message has the id, key or message group ',
          code(term),
          '. It must match in full, letter case included.',
        ]),
      ),
    ];
  }
  const heads = await parkedHeads(shown);
  return [
    incomplete(missing),
    cutShort(cut),
    el(
      'p',
      'muted',
      messages.length >= LIMIT
        ? `The newest ${count(shown.length, 'message')}; there may be more. For older ones, browse their topic.`
        : `${count(shown.length, 'message')}, the newest first.`,
    ),
    shown.map((found) => result(found, subscriptions, heads)),
  ];
}

/** @param {FoundMessage} found @param {Standing} standing */
const keyOf = ({ topic, message }, { group }) => `${topic} ${group} ${message.message_group}`;

/**
 * The failing messages of the parked keys among them. They are read with the page, so that a button
 * acts on the message that is shown beside it.
 * @param {FoundMessage[]} messages
 */
async function parkedHeads(messages) {
  /** @type {Map<string, ParkedKey | undefined>} */
  const heads = new Map();
  for (const found of messages) {
    for (const standing of found.queued?.standings ?? []) {
      const isParked = ['STAGE_PARKED', 'STAGE_BEHIND_PARKED'].includes(standing.stage);
      if (!isParked || heads.has(keyOf(found, standing))) continue;
      const subject = {
        topic: found.topic,
        group: standing.group,
        key: found.message.message_group,
      };
      const { keys } = await call('list_keys', { ...subject, only_parked: true, partial: true });
      heads.set(keyOf(found, standing), keys[0]);
    }
  }
  return heads;
}

/** @param {FoundMessage} found @param {Subscription[]} subscriptions @param {Map<string, ParkedKey | undefined>} heads */
function result(found, subscriptions, heads) {
  const { topic, message, queued } = found;
  /** @type {(Verdict & {who: Child})[]} */
  const rows = (queued?.standings ?? []).map((standing) => {
    const subscription = subscriptions.find(
      (it) => it.topic === topic && it.group === standing.group,
    );
    return {
      who: groupLink(standing.group),
      ...verdictOf(
        standing,
        found,
        subscription?.member_count === 0 && !subscription.partial,
        heads.get(keyOf(found, standing)),
      ),
    };
  });
  if (queued?.origin && topic.startsWith(DEAD_LETTER_PREFIX)) {
    const group = topic.slice(DEAD_LETTER_PREFIX.length);
    rows.unshift({
      who: groupLink(group),
      ...deadLettered(
        group,
        { offset: queued.offset, version: queued.dead_letter_version },
        queued.origin,
      ),
    });
  }
  if (rows.length === 0) rows.push({ who: muted('Every group'), ...withheld(found) });
  return card(
    [topicLink(queued?.origin?.topic ?? topic), message.tag && muted(' · ', message.tag)],
    [
      table(rows, [
        ['Group', (it) => it.who, 'who'],
        ['State', (it) => badge(...it.state), 'who'],
        ['Why', (it) => it.why],
        ['', (it) => it.next, 'tight'],
      ]),
      details(
        message,
        queued
          ? [
              [
                'Stored',
                `${dateTime(queued.stored_at_ms)} · queue ${queued.queue}, offset ${number(queued.offset)}`,
              ],
            ]
          : [],
      ),
    ],
    queued && muted(when(queued.stored_at_ms)),
  );
}

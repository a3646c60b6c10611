import { keyActions } from '../actions.js';
import { call } from '../api.js';
import {
  card,
  el,
  empty,
  groupLink,
  heading,
  incomplete,
  link,
  muted,
  searchLink,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count, number } from '../format.js';
import { brief, whyExhausted } from '../message.js';

/** Of more subscriptions than this, the rest are only linked. */
const MAX_OPEN = 5;

/** @type {Page} */
export async function parked(params) {
  const { subscriptions, missing } = await call('measure');
  const affected = subscriptions.filter(
    (it) =>
      it.parked_keys > 0 &&
      it.group === (params.get('group') ?? it.group) &&
      it.topic === (params.get('topic') ?? it.topic),
  );
  const skip = Number(params.get('skip')) || 0;
  const cards = affected.map(async ({ topic, group, parked_keys }, index) => {
    const content =
      index < MAX_OPEN
        ? await keys(topic, group, skip)
        : el('p', 'footer', link('Show them', 'parked', { group, topic }));
    return card(
      [groupLink(group), muted(' in '), topicLink(topic)],
      content,
      muted(count(parked_keys, 'key')),
    );
  });
  return [
    heading(
      'Parked keys',
      'A message that runs out of attempts holds up the rest of its message group, so that their order is kept.',
    ),
    incomplete(missing),
    affected.length > 0
      ? await Promise.all(cards)
      : card(
          null,
          empty(params.has('group') ? 'No key of this group is parked' : 'No key is parked'),
        ),
  ];
}

/** @param {string} topic @param {string} group @param {number} skip */
async function keys(topic, group, skip) {
  const { keys, total } = await call('list_keys', { topic, group, only_parked: true, skip });
  return [
    table(keys, [
      ['Key', (it) => searchLink(it.message.message_group, topic)],
      ['Failing message', (it) => brief(it.message, topic)],
      ['Why', (it) => whyExhausted({ attempts: it.attempts, exhaustion: it.parked })],
      ['Behind it', (it) => number(it.backlog), 'number'],
      ['Parked', (it) => it.parked && when(it.parked.at_ms), 'tight'],
      [
        '',
        (it) => keyActions(topic, group, it.message.message_group, async () => it.version),
        'tight',
      ],
    ]),
    skip + keys.length < total &&
      el(
        'p',
        'footer',
        link('Next page', 'parked', { group, topic, skip: String(skip + keys.length) }),
      ),
  ];
}

import { keyActions } from '../actions.js';
import { call, measure } from '../api.js';
import {
  card,
  el,
  groupLink,
  heading,
  link,
  muted,
  searchLink,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count, number } from '../format.js';
import { brief, whyExhausted } from '../message.js';
import { paged } from '../paging.js';
import { incomplete, noneUnless } from '../unknown.js';

/** Of more subscriptions than this, the rest are only linked. */
const MAX_OPEN = 5;

/** @type {Page} */
export async function parked(params) {
  const { subscriptions, missing } = await measure();
  const affected = subscriptions.filter(
    (it) =>
      it.parked_keys > 0 &&
      it.group === (params.get('group') ?? it.group) &&
      it.topic === (params.get('topic') ?? it.topic),
  );
  const cards = affected.map(async ({ topic, group, parked_keys, partial }, index) => {
    const content =
      index < MAX_OPEN
        ? await keys(topic, group, params)
        : el('p', 'footer', link('Show them', 'parked', { group, topic }));
    return card(
      [groupLink(group), muted(' in '), topicLink(topic)],
      content,
      muted(partial && '≥ ', count(parked_keys, 'key')),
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
          noneUnless(
            missing,
            params.has('group') ? 'No key of this group is parked' : 'No key is parked',
          ),
        ),
  ];
}

/** @param {string} topic @param {string} group @param {URLSearchParams} params */
async function keys(topic, group, params) {
  const { items, missing, pager } = await paged(
    'parked',
    { group, topic },
    params,
    async (start) => {
      const skip = Number(start) || 0;
      const { keys, total, missing } = await call('list_keys', {
        topic,
        group,
        only_parked: true,
        partial: true,
        skip,
      });
      const end = skip + keys.length;
      return {
        items: keys,
        missing,
        next: keys.length > 0 && end < total ? String(end) : undefined,
      };
    },
  );
  return [
    table(
      items,
      [
        ['Message group', (it) => searchLink(it.message.message_group, topic)],
        ['Failing message', (it) => brief(it.message, topic)],
        ['Why', (it) => whyExhausted({ attempts: it.attempts, exhaustion: it.parked })],
        ['Behind it', (it) => number(it.backlog), 'number'],
        ['Parked', (it) => it.parked && when(it.parked.at_ms), 'tight'],
        ['', (it) => keyActions(topic, group, it), 'tight'],
      ],
      noneUnless(missing, 'No key is parked here any more'),
    ),
    pager,
  ];
}

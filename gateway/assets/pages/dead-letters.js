import { deadLetterActions } from '../actions.js';
import { call, deadLetterCounts, measure } from '../api.js';
import {
  card,
  code,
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
import { count } from '../format.js';
import { brief, whyExhausted } from '../message.js';
import { paged } from '../paging.js';
import { atLeast, incomplete, noneUnless } from '../unknown.js';

/** @type {Page} */
export async function deadLetters(params) {
  const measured = await measure();
  const { missing } = measured;
  const counts = deadLetterCounts(measured);
  const group = params.get('group') ?? [...counts.keys()][0];
  const tabs = [...counts].map(([name, letters]) =>
    Object.assign(
      link([name, ' ', muted(atLeast(letters, missing.length > 0))], 'dead-letters', {
        group: name,
      }),
      {
        ariaCurrent: name === group ? 'true' : null,
      },
    ),
  );
  return [
    heading(
      'Dead letters',
      'Messages that a group gave up on. They are kept until retention ends.',
    ),
    incomplete(missing),
    tabs.length > 0 && el('div', 'tabs', tabs),
    counts.has(group)
      ? await letters(group, params)
      : card(null, noneUnless(missing, group ? `${group} has no dead letters` : 'No dead letters')),
  ];
}

/** @param {string} group @param {URLSearchParams} params */
async function letters(group, params) {
  const { items, missing, pager } = await paged(
    'dead-letters',
    { group },
    params,
    async (start) => {
      const page = await call('list_dead_letters', {
        group,
        from_offset: start || 0,
        partial: true,
      });
      return { items: page.letters, missing: page.missing, next: page.next_offset?.toString() };
    },
  );
  const rows = items.map((it) => ({
    ...it,
    box: el('input', { type: 'checkbox', ariaLabel: `Select ${it.message.id}` }),
  }));
  const chosen = () => rows.filter((it) => it.box.checked);
  const all = el('input', { type: 'checkbox', ariaLabel: 'Select all on this page' });
  const [buttons, tally] = [deadLetterActions(group, chosen), muted()];
  const listed = table(
    rows,
    [
      [all, (it) => it.box, 'tight'],
      ['Message', (it) => brief(it.message, it.origin?.topic ?? '')],
      ['Topic', (it) => it.origin && topicLink(it.origin.topic)],
      ['Message group', ({ message: { message_group: key } }) => key && searchLink(key, '')],
      ['Tag', (it) => it.message.tag && code(it.message.tag)],
      ['Why', (it) => it.origin && whyExhausted(it.origin)],
      ['Given up', (it) => it.origin?.exhaustion && when(it.origin.exhaustion.at_ms), 'tight'],
    ],
    noneUnless(missing, `${group} has no dead letters any more`),
  );
  const shown = card(groupLink(group), [listed, pager], tally, buttons);
  const update = () => {
    const { length } = chosen();
    all.checked = length > 0 && length === rows.length;
    tally.textContent = length > 0 ? `${count(length, 'letter')} selected` : 'Select letters to';
    buttons.forEach((it) => (it.disabled = length === 0));
  };
  all.addEventListener('change', () => rows.forEach((it) => (it.box.checked = all.checked)));
  shown.addEventListener('change', update);
  update();
  return shown;
}

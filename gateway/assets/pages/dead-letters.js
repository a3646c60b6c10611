import { deadLetterActions } from '../actions.js';
import { call, deadLetterCounts } from '../api.js';
import {
  card,
  code,
  el,
  empty,
  groupLink,
  heading,
  incomplete,
  link,
  muted,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count, number } from '../format.js';
import { brief, whyExhausted } from '../message.js';

/** @type {Page} */
export async function deadLetters(params) {
  const measured = await call('measure');
  const counts = deadLetterCounts(measured);
  const group = params.get('group') ?? [...counts.keys()][0];
  const tabs = [...counts].map(([name, letters]) =>
    Object.assign(link([name, ' ', muted(number(letters))], 'dead-letters', { group: name }), {
      ariaCurrent: name === group ? 'true' : null,
    }),
  );
  return [
    heading(
      'Dead letters',
      'Messages that a group gave up on. They are kept until retention ends.',
    ),
    incomplete(measured.missing),
    tabs.length > 0 && el('div', 'tabs', tabs),
    counts.has(group)
      ? await letters(group, Number(params.get('from')) || 0)
      : card(null, empty(group ? `${group} has no dead letters` : 'No dead letters')),
  ];
}

/** @param {string} group @param {number} from_offset */
async function letters(group, from_offset) {
  let page = await call('list_dead_letters', { group, from_offset });
  while (page.letters.length === 0 && page.next_offset !== undefined) {
    page = await call('list_dead_letters', {
      group,
      from_offset: page.next_offset,
      end_offset: page.end_offset,
    });
  }
  const rows = page.letters.map((it) => ({
    ...it,
    box: el('input', { type: 'checkbox', ariaLabel: `Select ${it.message.id}` }),
  }));
  const chosen = () => rows.filter((it) => it.box.checked).map((it) => it.offset);
  const all = el('input', { type: 'checkbox', ariaLabel: 'Select all on this page' });
  const [buttons, tally] = [deadLetterActions(group, chosen), muted()];
  const listed = table(
    rows,
    [
      [all, (it) => it.box, 'tight'],
      ['Message', (it) => brief(it.message, it.origin?.topic ?? '')],
      ['Topic', (it) => it.origin && topicLink(it.origin.topic)],
      ['Tag', (it) => it.message.tag && code(it.message.tag)],
      ['Why', (it) => it.origin && whyExhausted(it.origin)],
      ['Given up', (it) => it.origin?.exhaustion && when(it.origin.exhaustion.at_ms), 'tight'],
    ],
    empty('No more dead letters'),
  );
  const next =
    page.next_offset !== undefined &&
    el('p', 'footer', link('Next page', 'dead-letters', { group, from: String(page.next_offset) }));
  const shown = card(groupLink(group), [listed, next], tally, buttons);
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

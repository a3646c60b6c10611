// Moves a group's place in a topic. Only what was previewed can be confirmed.

import { call, requestId } from './api.js';
import { ask } from './dialog.js';
import { button, code, el, field, fill, muted, notice, select, table } from './dom.js';
import { count, localTime, number, sentence } from './format.js';

/** @param {string} topic @param {string} group */
export const resetButton = (topic, group) => button('Reset offset', () => open(topic, group));

/** @param {string} topic @param {string} group */
function open(topic, group) {
  const kind = select(
    [
      ['time', 'A time'],
      ['earliest', 'The oldest retained message'],
      ['latest', 'The end'],
      ['offset', 'An offset in one queue'],
    ],
    'time',
  );
  const time = el('input', {
    type: 'datetime-local',
    step: '1',
    value: localTime(Date.now() - 3_600_000),
  });
  const [queue, offset] = [0, 1].map(() => el('input', { type: 'number', min: '0', value: '0' }));
  const [byTime, byOffset] = [
    field('Stored from', time),
    el('div', 'row', field('Queue', queue), field('Offset', offset)),
  ];
  const fields = el('div', 'row', field('Read from', kind), byTime, byOffset);
  const preview = el('div', 'preview');

  /** @type {object} */
  let request;
  const confirm = ask({
    verb: 'Reset',
    title: 'Reset offset',
    content: [
      el(
        'p',
        {},
        code(group),
        ' reads ',
        code(topic),
        ' from another place. Its consumers can keep running.',
      ),
      fields,
      preview,
    ],
    isDangerous: true,
    run: async () =>
      `${group} now has ${count((await call('reset', request)).lag_after, 'message')} to read.`,
  });

  const target = () => {
    if (kind.value === 'offset')
      return { offset: { queue: queue.valueAsNumber, offset: offset.valueAsNumber } };
    return {
      start:
        kind.value === 'time' ? { time_ms: new Date(time.value).getTime() } : { [kind.value]: {} },
    };
  };
  const update = async () => {
    byTime.hidden = kind.value !== 'time';
    byOffset.hidden = kind.value !== 'offset';
    confirm.disabled = true;
    const asked = (request = { topic, group, ...target(), request_id: requestId() });
    const needed = kind.value === 'offset' ? [queue, offset] : kind.value === 'time' ? [time] : [];
    if (!needed.every((input) => input.value && input.validity.valid))
      return fill(preview, muted('Fill in the place to see a preview.'));
    try {
      const outcome = await call('reset', { ...asked, preview: true });
      if (asked !== request) return;
      request = { ...asked, previewed: outcome.moves };
      fill(preview, describe(outcome));
      confirm.disabled = false;
    } catch (error) {
      if (asked === request) fill(preview, notice('bad', sentence(error)));
    }
  };
  fields.addEventListener('input', update);
  update();
}

/** @param {ResetOutcome} outcome */
function describe({ lag_before, lag_after, parked_keys, moves }) {
  const parked = parked_keys > 0 && ` ${count(parked_keys, 'parked key')} will be forgotten.`;
  return [
    notice(
      'info',
      `The lag goes from ${number(lag_before)} to ${number(lag_after)}. What lies before the new place is passed over; what lies after it is delivered, even if it was before.`,
      parked,
    ),
    table(
      moves.filter((it) => it.from !== it.to),
      [
        ['Queue', (it) => String(it.queue)],
        ['From', (it) => number(it.from), 'number'],
        ['To', (it) => number(it.to), 'number'],
        ['End', (it) => number(it.end), 'number'],
      ],
      muted('No queue moves.'),
    ),
  ];
}

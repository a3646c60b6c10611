// Moves a group's place in a topic. Only what was previewed can be confirmed.

import { call, requestId } from './api.js';
import { ask } from './dialog.js';
import { button, code, el, facts, field, fill, muted, notice, select, table } from './dom.js';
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
    async run() {
      const { counts } = await call('reset', request);
      return `${group} now has ${amount(counts.to_read, counts.exact, 'message')} to read.`;
    },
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

/** @param {number} value @param {boolean} isExact @param {string} noun */
const amount = (value, isExact, noun) =>
  `${isExact || value === 0 ? '' : 'up to '}${count(value, noun)}`;

/** @type {Record<string, string>} */
const FILTERS = {
  RESET_FILTERS_LIVE: "Only what the members' filters let through is counted.",
  RESET_FILTERS_LAST:
    'The group has no member now, so this counts by the filters that it last had.',
  RESET_FILTERS_UNKNOWN: "The group's filters are not known, and may let fewer through.",
};

/** @param {ResetOutcome} outcome */
function describe({ counts, parked_keys, moves }) {
  const { replayed, dropped, to_read, exact, filters } = counts;
  return [
    facts([
      ['Delivered again', amount(replayed, exact, 'settled message')],
      ['Dropped for good', amount(dropped, exact, 'unsettled message')],
      ['To read afterwards', amount(to_read, exact, 'message')],
      ['Forgotten', parked_keys > 0 && count(parked_keys, 'parked key')],
    ]),
    dropped > 0 &&
      notice(
        'warn',
        sentence(`${amount(dropped, exact, 'message')} will never be delivered to this group`),
      ),
    el('p', 'muted', FILTERS[filters]),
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

// Where a message stands in a group, why, and what an operator can do about it.

import { deadLetterActions, keyActions, transactionActions } from './actions.js';
import { actions, code, searchLink, when } from './dom.js';
import { count, dateTime } from './format.js';
import { whyExhausted } from './message.js';

/** For a message that no group has a standing on. @param {FoundMessage} found @returns {Verdict} */
export function withheld({ topic, message, queued, delayed_until_ms: due, undecided, recalled }) {
  if (queued)
    return {
      state: ['No reader', 'warn'],
      why: 'No consumer group has a place in this topic. One that broadcasts may have got it.',
    };
  if (due)
    return { state: ['Delayed', 'info'], why: ['It is due ', when(due), `, at ${dateTime(due)}.`] };
  if (recalled) return { state: ['Recalled', 'plain'], why: 'It was recalled before it was due.' };
  if (!undecided)
    return { state: ['Rolled back', 'plain'], why: 'Its transaction was rolled back.' };
  return {
    state: undecided.exhausted ? ['Out of checks', 'bad'] : ['Undecided', 'warn'],
    why: `Its producer has neither committed nor rolled back, after ${count(undecided.checks, 'check')}.`,
    next: transactionActions(topic, undecided.transaction_id, message.id),
  };
}

/** @param {string} group @param {DeadLetterName} letter @param {Origin | Standing} it @returns {Verdict} */
export const deadLettered = (group, { offset, version }, it) => ({
  state: ['Dead letter', 'bad'],
  why: whyExhausted(it),
  next: actions(deadLetterActions(group, () => [{ offset, version }])),
});

/**
 * @param {Standing} it @param {FoundMessage} found @param {boolean} isDeserted
 * @param {ParkedKey | undefined} head Where its message group is parked, if it is.
 * @returns {Verdict}
 */
export function verdictOf(it, { topic, message }, isDeserted, head) {
  const key = message.message_group;
  const deserted = isDeserted && ' This group has no live consumer.';
  const waiting = isDeserted ? 'warn' : 'info';
  switch (it.stage) {
    case 'STAGE_DONE':
      return {
        state: ['Done', 'good'],
        why: 'A consumer acknowledged it, or committed an offset past it.',
      };
    case 'STAGE_PASSED':
      return {
        state: ['Passed', 'plain'],
        why: 'The group is past it. Whether a consumer got it is not recorded.',
      };
    case 'STAGE_DROPPED':
      return { state: ['Dropped', 'warn'], why: 'A reset passed over it before it was settled.' };
    case 'STAGE_BEFORE_START':
      return { state: ['Before the start', 'plain'], why: 'The group began to read after it.' };
    case 'STAGE_PURGED':
      return { state: ['Purged', 'plain'], why: 'It became a dead letter, which was purged.' };
    case 'STAGE_UNREAD':
      return {
        state: ['Unread', waiting],
        why: [
          it.ahead > 0
            ? `Behind ${count(it.ahead, 'message')} of its queue.`
            : 'It is next in its queue. A classic consumer may have it, and not have committed it.',
          deserted,
        ],
      };
    case 'STAGE_READY':
      return { state: ['Ready', waiting], why: ['The next consumer that asks gets it.', deserted] };
    case 'STAGE_BLOCKED':
      return {
        state: ['Waiting', waiting],
        why: [
          'An earlier message of ',
          key ? code(key) : 'its queue',
          ' is not settled yet.',
          deserted,
        ],
      };
    case 'STAGE_BEHIND_PARKED':
      return {
        state: ['Behind a parked key', 'bad'],
        why: [
          'An earlier message of ',
          code(key),
          head && [', ', searchLink(head.message.id, topic), ','],
          ' ran out of attempts.',
        ],
        next: head && keyActions(topic, it.group, head),
      };
    case 'STAGE_PARKED':
      return {
        state: ['Parked', 'bad'],
        why: whyExhausted(it),
        next: head?.message.id === message.id && keyActions(topic, it.group, head),
      };
    case 'STAGE_IN_FLIGHT':
      return {
        state: ['In flight', 'info'],
        why: [
          it.client_id ? code(it.client_id) : 'A consumer',
          ` has it, in attempt ${it.attempts}.`,
          it.until_ms !== undefined && [' Unanswered, it returns ', when(it.until_ms), '.'],
        ],
      };
    case 'STAGE_RETRYING':
      return {
        state: ['Retrying', 'warn'],
        why: [
          `Attempt ${it.attempts} failed. It comes again `,
          when(it.until_ms ?? 0),
          '.',
          deserted,
        ],
      };
    case 'STAGE_DEAD_LETTERED':
      return deadLettered(
        it.group,
        { offset: it.dead_letter_offset, version: it.dead_letter_version },
        it,
      );
    case 'STAGE_FILTERED_OUT':
      return {
        state: ['Filtered out', 'plain'],
        why: "The group's filters did not want it when the group came to it.",
      };
    default:
      return { state: [it.stage, 'plain'], why: '' };
  }
}

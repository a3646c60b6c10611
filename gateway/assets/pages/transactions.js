import { transactionActions } from '../actions.js';
import { call } from '../api.js';
import {
  badge,
  card,
  el,
  empty,
  heading,
  incomplete,
  link,
  muted,
  table,
  topicLink,
  when,
} from '../dom.js';
import { count, number } from '../format.js';
import { brief } from '../message.js';

/** Of more topics than this, the rest are only linked. */
const MAX_OPEN = 5;

/** @type {Page} */
export async function transactions(params) {
  const { topics, missing } = await call('measure');
  const affected = topics.filter(
    (it) => it.transactions > 0 && it.topic === (params.get('topic') ?? it.topic),
  );
  const cards = affected.map(async ({ topic, transactions }, index) => {
    const content =
      index < MAX_OPEN
        ? await list(topic, transactions, params.get('after') ?? '')
        : el('p', 'footer', link('Show them', 'transactions', { topic }));
    return card(topicLink(topic), content, muted(count(transactions, 'transaction')));
  });
  return [
    heading(
      'Transactions',
      'Messages that no consumer sees until their producer, or you, commit them.',
    ),
    incomplete(missing),
    affected.length > 0
      ? await Promise.all(cards)
      : card(null, empty('No transaction is undecided')),
  ];
}

/** @param {string} topic @param {number} total @param {string} after */
async function list(topic, total, after) {
  const { transactions } = await call('list_transactions', { topic, after_transaction_id: after });
  const last = transactions.at(-1);
  return [
    table(
      transactions,
      [
        ['Message', (it) => brief(it.message, topic)],
        [
          'State',
          (it) => (it.exhausted ? badge('Out of checks', 'bad') : badge('Undecided', 'warn')),
        ],
        ['Checks', (it) => number(it.checks), 'number'],
        ['Sent', (it) => when(it.stored_at_ms), 'tight'],
        ['', (it) => transactionActions(topic, it.transaction_id, it.message.id), 'tight'],
      ],
      empty('No more transactions'),
    ),
    last &&
      transactions.length < total &&
      el('p', 'footer', link('Next page', 'transactions', { topic, after: last.transaction_id })),
  ];
}

import { transactionActions } from '../actions.js';
import { call, measure } from '../api.js';
import { badge, card, el, heading, link, muted, table, topicLink, when } from '../dom.js';
import { count, number } from '../format.js';
import { brief } from '../message.js';
import { paged } from '../paging.js';
import { incomplete, noneUnless } from '../unknown.js';

/** Of more topics than this, the rest are only linked. */
const MAX_OPEN = 5;

/** @type {Page} */
export async function transactions(params) {
  const { topics, missing } = await measure();
  const affected = topics.filter(
    (it) => it.transactions > 0 && it.topic === (params.get('topic') ?? it.topic),
  );
  const cards = affected.map(async ({ topic, transactions, partial }, index) => {
    const content =
      index < MAX_OPEN
        ? await list(topic, params)
        : el('p', 'footer', link('Show them', 'transactions', { topic }));
    return card(
      topicLink(topic),
      content,
      muted(partial && '≥ ', count(transactions, 'transaction')),
    );
  });
  return [
    heading(
      'Transactions',
      'Messages that no consumer sees until their producer, or you, commit them.',
    ),
    incomplete(missing),
    affected.length > 0
      ? await Promise.all(cards)
      : card(
          null,
          noneUnless(
            missing,
            params.has('topic')
              ? 'No transaction of this topic is undecided'
              : 'No transaction is undecided',
          ),
        ),
  ];
}

/** @param {string} topic @param {URLSearchParams} params */
async function list(topic, params) {
  const { items, missing, pager } = await paged(
    'transactions',
    { topic },
    params,
    async (start) => {
      const { transactions, missing } = await call('list_transactions', {
        topic,
        after_transaction_id: start,
        partial: true,
      });
      return { items: transactions, missing, next: transactions.at(-1)?.transaction_id };
    },
  );
  return [
    table(
      items,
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
      noneUnless(missing, 'No transaction is undecided here any more'),
    ),
    pager,
  ];
}

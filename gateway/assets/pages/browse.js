// A topic's messages in the order in which they were stored.

import { call } from '../api.js';
import { card, code, el, link, notice, table } from '../dom.js';
import { dateTime } from '../format.js';
import { brief } from '../message.js';
import { incomplete, noneUnless } from '../unknown.js';

/**
 * Opens at `from`, or without one at the newest messages.
 * @param {{topic: string, from: string, until: string}} range @param {string} cursor
 * @returns {Promise<Child>}
 */
export async function browse(range, cursor) {
  const { topic, from, until } = range;
  if (!topic) return notice('warn', 'Choose a topic to search by time.');
  const [from_ms, until_ms] = [from, until].map((time) =>
    Math.max(0, new Date(time).getTime() || 0),
  );
  const place = cursor ? { cursor } : { newest: !from };
  const { messages, missing, older, newer } = await call('find', {
    topic,
    time: { from_ms, until_ms },
    ...place,
  });
  // Retention has taken them since the link was made.
  if (messages.length === 0 && cursor) return browse(range, '');
  const listed = table(
    messages,
    [
      ['Stored', (it) => it.queued && dateTime(it.queued.stored_at_ms), 'tight'],
      ['Message', (it) => brief(it.message, topic)],
      ['Tag', (it) => it.message.tag && code(it.message.tag)],
      ['Message group', (it) => it.message.message_group && code(it.message.message_group)],
    ],
    noneUnless(
      missing,
      from || until
        ? 'No retained message was stored in that time'
        : 'This topic retains no message',
    ),
  );
  const pager = () =>
    (older || newer) &&
    el(
      'p',
      'footer pager',
      older && link('Older', 'search', { ...range, cursor: older }),
      newer && link('Newer', 'search', { ...range, cursor: newer }),
    );
  return [incomplete(missing), card(null, [pager(), listed, pager()])];
}

// The buttons that change something. Each asks first.

import { call, requestId } from './api.js';
import { Shortfall, ask } from './dialog.js';
import { actions, button, code, el, field, fill, go, muted, notice } from './dom.js';
import { count, number, sentence } from './format.js';
import { brief } from './message.js';

/** @param {Parameters<typeof ask>[0]} action */
const asking = (action) =>
  button(action.verb, () => ask(action), action.isDangerous ? 'danger' : '');

/**
 * The broker acts only while the key is parked as the page shows it.
 * @param {string} topic @param {string} group @param {ParkedKey} parked
 */
export function keyActions(topic, group, { message: { id, message_group: key }, version }) {
  /** @param {boolean} skip @param {string} done */
  const unpark = (skip, done) => {
    const request = { topic, group, key, skip, seen: version, request_id: requestId() };
    return () => call('unpark', request).then(() => done);
  };
  const message = () => ['The message ', code(id), ' of message group ', code(key)];
  return actions(
    asking({
      verb: 'Release',
      title: 'Release this key?',
      content: [
        message(),
        ' goes to ',
        code(group),
        ' again, with fresh attempts. Those behind it follow in order.',
      ],
      run: unpark(false, `Released ${id} of ${key}.`),
    }),
    asking({
      verb: 'Skip',
      title: 'Skip the failing message?',
      content: [
        message(),
        ' moves to the dead letters of ',
        code(group),
        ', and those behind it overtake it. Later ones that its consumer has handled come again.',
      ],
      isDangerous: true,
      run: unpark(true, `Skipped ${id} of ${key}.`),
    }),
  );
}

/**
 * For the first message of a classic group's queue, which can be confirmed once it is shown.
 * @param {string} topic @param {string} group @param {QueueProgress} progress
 */
export function skipHeadButton(topic, group, { queue, head: offset = 0, version }) {
  const open = async () => {
    const request = { topic, group, queue, skip: true, seen: version, request_id: requestId() };
    const head = el('div', {}, muted('Reading the message…'));
    const confirm = ask({
      verb: 'Skip',
      title: 'Skip the first message of this queue?',
      content: [
        el(
          'p',
          {},
          `The message at offset ${number(offset)} of queue ${queue} moves to the dead letters of `,
          code(group),
          ', and those behind it overtake it. Later ones that its consumer has handled come again.',
        ),
        head,
      ],
      isDangerous: true,
      run: () =>
        call('unpark', request).then(() => `Skipped offset ${number(offset)} of queue ${queue}.`),
    });
    confirm.disabled = true;
    try {
      const [found] = (await call('find', { topic, place: { queue, offset } })).messages;
      if (!found) throw new Error('this message is no longer retained');
      fill(head, brief(found.message, topic));
      confirm.disabled = false;
    } catch (error) {
      fill(head, notice('bad', sentence(error)));
    }
  };
  return button('Skip', open, 'danger');
}

/** Why dead letters were not redriven or purged. @param {Replies['remove_dead_letters']} removed */
const leftOut = ({ gone, without_topic }) =>
  [
    gone > 0 && `${number(gone)} had been redriven or purged already, or had expired.`,
    without_topic > 0 &&
      `${number(without_topic)} came from a topic that has been deleted, and can only be purged.`,
  ]
    .filter(Boolean)
    .join(' ');

/** @param {string} group @param {() => DeadLetterName[]} chosen */
export function deadLetterActions(group, chosen) {
  /** @param {boolean} redrive */
  const remove = (redrive) => {
    const [offsets, seen] = [chosen().map((it) => it.offset), chosen().map((it) => it.version)];
    const verb = redrive ? 'Redrive' : 'Purge';
    ask({
      verb,
      title: `${verb} ${count(offsets.length, 'dead letter')}?`,
      content: redrive
        ? ['Only ', code(group), ' gets them again, with fresh attempts.']
        : [code(group), ' never gets them. This cannot be undone.'],
      isDangerous: !redrive,
      async run() {
        const removed = await call('remove_dead_letters', { group, offsets, seen, redrive });
        const done = redrive ? 'Redrove' : 'Purged';
        const asked = count(offsets.length, 'dead letter');
        if (removed.count === offsets.length) return `${done} ${asked}.`;
        throw new Shortfall(`${done} ${number(removed.count)} of ${asked}. ${leftOut(removed)}`);
      },
    });
  };
  return [button('Redrive', () => remove(true)), button('Purge', () => remove(false), 'danger')];
}

/** @param {string} topic @param {string} transaction_id @param {string} messageId */
export function transactionActions(topic, transaction_id, messageId) {
  /** @param {boolean} commit @param {string} done */
  const end = (commit, done) => () =>
    call('end_transaction', { topic, transaction_id, commit, by_operator: true }).then(() => done);
  return actions(
    asking({
      verb: 'Check again',
      title: 'Ask a producer again?',
      content: [
        'A producer of ',
        code(topic),
        ' is asked about ',
        code(messageId),
        ' now, with a fresh count of checks.',
      ],
      run: () =>
        call('check_again', { topic, transaction_id }).then(() => 'A producer will be asked.'),
    }),
    asking({
      verb: 'Commit',
      title: 'Commit this transaction?',
      content: [
        'Consumers get ',
        code(messageId),
        ". Do this only if the producer's own transaction took effect. It cannot be undone.",
      ],
      run: end(true, 'Committed.'),
    }),
    asking({
      verb: 'Roll back',
      title: 'Roll back this transaction?',
      content: ['No consumer ever gets ', code(messageId), '. This cannot be undone.'],
      isDangerous: true,
      run: end(false, 'Rolled back.'),
    }),
  );
}

/**
 * @param {'topic' | 'group'} kind @param {string} name @param {string} loss
 * @param {Version} created Spares a later one of the same name.
 */
export function deleteButton(kind, name, loss, created) {
  const open = () => {
    const typed = el('input', { autocomplete: 'off' });
    const confirm = ask({
      verb: 'Delete',
      title: `Delete this ${kind}?`,
      content: [
        el('p', {}, code(name), ` is deleted with ${loss}. This cannot be undone.`),
        field('Type its name to confirm', typed),
      ],
      isDangerous: true,
      async run() {
        await call(`delete_${kind}`, { name, created });
        go(`${kind}s`);
        return `Deleted ${name}.`;
      },
    });
    confirm.disabled = true;
    typed.addEventListener('input', () => (confirm.disabled = typed.value !== name));
  };
  return button('Delete', open, 'danger');
}

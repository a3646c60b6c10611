// The buttons that change something. Each asks first.

import { call, requestId } from './api.js';
import { ask } from './dialog.js';
import { actions, button, code, el, field, go } from './dom.js';
import { count } from './format.js';

/** @param {Parameters<typeof ask>[0]} action */
const asking = (action) =>
  button(action.verb, () => ask(action), action.isDangerous ? 'danger' : '');

/**
 * The version of a key that is parked at this message, for a page that shows only the message.
 * @param {string} topic @param {string} group @param {Message} message
 */
export async function parkedVersion(topic, group, { id, message_group }) {
  for (let skip = 0; ;) {
    const { keys, total } = await call('list_keys', { topic, group, only_parked: true, skip });
    const found = keys.find((it) => it.message.message_group === message_group);
    if (found?.message.id === id) return found.version;
    skip += keys.length;
    if (found || keys.length === 0 || skip >= total)
      throw new Error('the key is no longer parked at this message; look at it again');
  }
}

/**
 * @param {string} topic @param {string} group @param {string} key
 * @param {() => Promise<number | string>} version Of what the page shows; 0 for any.
 */
export function keyActions(topic, group, key, version) {
  /** @param {boolean} skip @param {string} done */
  const unpark = (skip, done) => async () => {
    const seen = await version();
    await call('unpark', { topic, group, key, skip, seen, request_id: requestId() });
    return done;
  };
  return actions(
    asking({
      verb: 'Release',
      title: 'Release this key?',
      content: [
        'The failing message of ',
        code(key),
        ' goes to ',
        code(group),
        ' again, with fresh attempts. Those behind it follow in order.',
      ],
      run: unpark(false, `Released ${key}.`),
    }),
    asking({
      verb: 'Skip',
      title: 'Skip the failing message?',
      content: [
        'It moves to the dead letters of ',
        code(group),
        ', and the later messages of ',
        code(key),
        ' overtake it.',
      ],
      isDangerous: true,
      run: unpark(true, `Skipped the failing message of ${key}.`),
    }),
  );
}

/** @param {string} group @param {() => number[]} chosen Their offsets. */
export function deadLetterActions(group, chosen) {
  /** @param {boolean} redrive */
  const remove = (redrive) => {
    const offsets = chosen();
    const verb = redrive ? 'Redrive' : 'Purge';
    ask({
      verb,
      title: `${verb} ${count(offsets.length, 'dead letter')}?`,
      content: redrive
        ? ['Only ', code(group), ' gets them again, with fresh attempts.']
        : [code(group), ' never gets them. This cannot be undone.'],
      isDangerous: !redrive,
      async run() {
        const removed = await call('remove_dead_letters', { group, offsets, redrive });
        return `${redrive ? 'Redrove' : 'Purged'} ${count(removed.count, 'dead letter')}.`;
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

/** @param {'topic' | 'group'} kind @param {string} name @param {string} loss */
export function deleteButton(kind, name, loss) {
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
        await call(`delete_${kind}`, { name });
        go(`${kind}s`);
        return `Deleted ${name}.`;
      },
    });
    confirm.disabled = true;
    typed.addEventListener('input', () => (confirm.disabled = typed.value !== name));
  };
  return button('Delete', open, 'danger');
}

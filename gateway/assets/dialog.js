// Asks before anything is changed, and tells what came of it.

import { Changed, NoAnswer } from './api.js';
import { actions, button, el, fill, form, muted, notice, reload } from './dom.js';
import { sentence } from './format.js';

const TOAST_MS = 6000;

/** The action is over, and did less than was asked. */
export class Shortfall extends Error {}

/**
 * `run` returns what it did. The dialog stays until that is known, and after a failure it stays
 * with the reason.
 * @param {{title: string, content: Child, verb: string, isDangerous?: boolean, run: () => Promise<string>}} action
 * @returns {HTMLButtonElement} The button that confirms.
 */
export function ask({ title, content, verb, isDangerous, run }) {
  const problem = el('div', { role: 'alert' });
  const confirm = el('button', isDangerous ? 'danger solid' : 'solid', verb);
  const cancel = button('Cancel', () => dialog.close());
  cancel.autofocus = true;
  // Fields that changed under way would no longer show what was asked for.
  const fields = el('fieldset', {}, content);
  let [isPending, hasRun] = [false, false];
  /** @param {boolean} value */
  const setPending = (value) => {
    isPending = confirm.disabled = cancel.disabled = fields.disabled = value;
    dialog.ariaBusy = String(value);
    dialog.setAttribute('closedby', value ? 'none' : 'closerequest');
  };
  const submit = async () => {
    hasRun = true;
    setPending(true);
    fill(problem, muted('Waiting for the broker…'));
    try {
      toast(await run());
      setPending(false);
      dialog.close();
    } catch (error) {
      setPending(false);
      const doubt = error instanceof NoAnswer && ' It may have been done; trying again is safe.';
      fill(problem, notice(error instanceof Shortfall ? 'warn' : 'bad', sentence(error), doubt));
      confirm.hidden = error instanceof Shortfall || error instanceof Changed;
      cancel.textContent = 'Close';
      cancel.focus();
    }
  };
  const dialog = el(
    'dialog',
    { ariaLabel: title },
    form('', submit, el('h2', {}, title), fields, problem, actions(cancel, confirm)),
  );
  dialog.addEventListener('cancel', (event) => isPending && event.preventDefault());
  dialog.addEventListener('close', () => {
    // A browser that does not know `closedby` closes it at a second Esc.
    if (isPending) return dialog.showModal();
    dialog.remove();
    if (hasRun) reload();
  });
  document.body.append(dialog);
  dialog.showModal();
  return confirm;
}

/** @param {string} text */
function toast(text) {
  document.querySelector('.toast')?.remove();
  const toast = el('div', { className: 'toast', role: 'status' }, text);
  document.body.append(toast);
  setTimeout(() => toast.remove(), TOAST_MS);
}

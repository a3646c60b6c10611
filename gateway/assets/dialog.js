// Asks before anything is changed, and tells what came of it.

import { actions, button, el, fill, form, notice, reload } from './dom.js';
import { sentence } from './format.js';

const TOAST_MS = 6000;

/**
 * `run` returns what it did. If it fails, the dialog stays open with the reason.
 * @param {{title: string, content: Child, verb: string, isDangerous?: boolean, run: () => Promise<string>}} action
 * @returns {HTMLButtonElement} The button that confirms.
 */
export function ask({ title, content, verb, isDangerous, run }) {
  const problem = el('div', { role: 'alert' });
  const confirm = el('button', isDangerous ? 'danger solid' : 'solid', verb);
  const cancel = button('Cancel', () => dialog.close());
  cancel.autofocus = true;
  const submit = async () => {
    confirm.disabled = cancel.disabled = true;
    try {
      toast(await run());
      dialog.close();
      reload();
    } catch (error) {
      fill(problem, notice('bad', sentence(error)));
      confirm.disabled = cancel.disabled = false;
    }
  };
  const dialog = el(
    'dialog',
    { ariaLabel: title },
    form(
      '',
      submit,
      el('h2', {}, title),
      el('div', {}, content),
      problem,
      actions(cancel, confirm),
    ),
  );
  dialog.addEventListener('close', () => dialog.remove());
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

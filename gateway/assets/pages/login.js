import { post } from '../api.js';
import { el, field, fill, form, notice } from '../dom.js';
import { sentence } from '../format.js';

/** @param {() => unknown} loggedIn @param {Child} news */
export function login(loggedIn, news) {
  const key = el('input', { autocomplete: 'username', required: true });
  const secret = el('input', {
    type: 'password',
    autocomplete: 'current-password',
    required: true,
  });
  const problem = el('div', { role: 'alert' }, news);
  const submit = () =>
    post('login', { access_key: key.value.trim(), secret: secret.value }).then(
      loggedIn,
      (error) => {
        secret.value = '';
        secret.focus();
        fill(problem, notice('bad', sentence(error)));
      },
    );
  return form(
    'card login',
    submit,
    el('div', 'brand', el('img', { src: 'assets/icon.svg', alt: '' }), 'Gimbal'),
    el('p', 'muted', "Log in with an admin's access key."),
    field('Access key', key),
    field('Secret', secret),
    problem,
    !isSecureContext &&
      notice('warn', 'This connection is not encrypted. Prefer https:// on the same port.'),
    el('button', 'solid', 'Log in'),
  );
}

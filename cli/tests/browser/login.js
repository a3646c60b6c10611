// A session holds on every broker of its cluster, and so does its end.

import assert from 'node:assert/strict';
import { cue, jump, logIn, page, press, see, stage, visit } from './harness.js';

const [b1, b2, b3, otherCluster] = stage.consoles;
const browser = page.context();

async function isLoggedInAt(address) {
  await jump('', address);
  await page.locator('nav, .login').waitFor();
  return page.locator('nav').isVisible();
}

/** Returns a copy of the cookie. */
async function logInAt(address) {
  await browser.clearCookies();
  await jump('', address);
  await logIn('ops', stage.secrets.ops);
  await page.locator('nav').waitFor();
  return browser.cookies();
}

visit('only an admin logs in', '', async () => {
  await logIn('ops', 'not the secret at all');
  await see(page, 'The access key or its secret is wrong');
  await logIn('shop', stage.secrets.shop);
  await see(page, 'The access key shop may not');
  const cookies = await logInAt(b1);
  assert.deepEqual(
    cookies.map((it) => [it.httpOnly, it.sameSite]),
    [[true, 'Strict']],
  );
});

visit('the consoles of two clusters on one host keep their sessions apart', '', async () => {
  await logInAt(b1);
  assert.ok(!(await isLoggedInAt(otherCluster)));
  await logIn('ops', stage.secrets.ops);
  await press(page, 'Log out ops');
  await page.getByLabel('Secret').waitFor();
  assert.ok(await isLoggedInAt(b1));
});

visit('a logout holds on every broker, also on one that was down or restarts', '', async () => {
  const copy = await logInAt(b1);
  await cue('stop b3');
  assert.ok(await isLoggedInAt(b2));
  await press(page, 'Log out ops');
  await page.getByLabel('Secret').waitFor();
  await browser.addCookies(copy);
  assert.ok(!(await isLoggedInAt(b1)));
  await cue('stop b2');
  await cue('start b2 b3');
  for (const broker of [b2, b3]) assert.ok(!(await isLoggedInAt(broker)));
});

visit('a logout that reaches no broker says so', '', async () => {
  await logInAt(b3);
  await cue('stop b3');
  await press(page, 'Log out ops');
  await see(page, 'You are still logged in.').finally(() => cue('start b3'));
  await press(page, 'Log out ops');
  await page.getByLabel('Secret').waitFor();
});

visit('a logout without the controllers says so, and spreads once they are back', '', async () => {
  const copy = await logInAt(b1);
  await cue('stop c1 c2 c3');
  await press(page, 'Log out ops');
  await see(page, 'the other brokers could not be told');
  await browser.addCookies(copy);
  assert.ok(!(await isLoggedInAt(b1)));
  await cue('start c1 c2 c3');
  await jump('', b2);
  await page.getByLabel('Secret').waitFor();
});

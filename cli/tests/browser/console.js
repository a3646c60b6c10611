// An operator's steps in Chromium. ../cli/console.rs sets the stage, and checks what the steps did.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { chromium } from 'playwright-core';

const stage = JSON.parse(process.argv[2]);
const markup = (place) => stage.markup.replace('PLACE', place);
const browser = await chromium.launch({
  executablePath: stage.chromium,
  args: [
    '--disable-gpu',
    '--no-proxy-server',
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
});
after(() => browser.close());

const page = await browser.newPage();
page.setDefaultTimeout(60_000);
const problems = [];
page.on('pageerror', (error) => problems.push(error.message));
page.on(
  'console',
  (line) =>
    line.type() === 'error' && !/status of 40[13]/.test(line.text()) && problems.push(line.text()),
);
page.on(
  'request',
  (it) => ![stage.open, stage.guarded].includes(new URL(it.url()).host) && problems.push(it.url()),
);

/** Fails on a script's error, a breach of the page's policy, and a request to anywhere else. */
function visit(name, address, steps) {
  test(name, async () => {
    await page.goto(`http://${address}/`);
    try {
      await steps();
    } catch (error) {
      console.log(problems, await page.locator('body').innerText());
      throw error;
    }
    assert.deepEqual(problems.splice(0), []);
  });
}

/** The reload keeps the last page's text from passing for the next one's. */
const jump = (fragment) => page.goto(new URL(fragment, page.url()).href).then(() => page.reload());
const see = (scope, text) => scope.getByText(text).first().waitFor();
const press = (scope, name) => scope.getByRole('button', { name, exact: true }).click();
const row = (scope, hasText) => scope.getByRole('row').filter({ hasText });
const open = (name) => page.getByRole('navigation').getByRole('link', { name }).click();

async function act(scope, verb, outcome) {
  await press(scope, verb);
  await press(page.getByRole('dialog'), verb);
  await see(page.getByRole('status'), outcome);
}

async function find(term) {
  await page.getByLabel('Find a message').fill(term);
  await page.keyboard.press('Enter');
}

visit('a message is found by key, id and time, with why it is stuck', stage.open, async () => {
  await see(page, 'billing has 1 parked key in orders.');
  await see(page.locator('.node'), 'Master');
  await find('order-1042');
  const [paid, shipped] = ['m-paid', 'm-shipped'].map((hasText) =>
    page.locator('section', { hasText }),
  );
  await see(row(paid, 'billing'), 'After 1 attempt: the consumer reported a failure.');
  await see(row(shipped, 'billing'), 'Behind a parked key');
  await see(row(shipped, 'shipping'), 'Done');

  await find('r2');
  await see(row(page, 'ledger'), 'Dead letter');
  await see(page, '1 message, the newest first.');
  await find('order-104');
  await see(page, 'No such message');

  await open('Topics');
  await page.getByRole('link', { name: 'refunds' }).click();
  await press(page, 'Browse messages');
  await see(page, 'refund 3');
  assert.deepEqual(await page.locator('td a').allInnerTexts(), ['r1', 'r2', 'r3']);
});

visit('a parked key is released, once that is confirmed', stage.open, async () => {
  await open('Groups');
  await row(page, 'billing').getByRole('link', { name: 'Parked key' }).click();
  await press(row(page, 'customer-7'), 'Skip');
  await press(page, 'Cancel');
  await act(row(page, 'customer-7'), 'Release', 'Released customer-7.');
  await see(page, 'No key of this group is parked');
});

visit('one dead letter is redriven and another purged', stage.open, async () => {
  await page.locator('li', { hasText: 'ledger has 3 dead letters.' }).getByRole('link').click();
  for (const [id, verb, outcome] of [
    ['r1', 'Redrive', 'Redrove 1'],
    ['r2', 'Purge', 'Purged 1'],
  ]) {
    await page.getByLabel(`Select ${id}`).check();
    await act(page, verb, outcome);
    await page.getByLabel(`Select ${id}`).waitFor({ state: 'detached' });
  }
  await see(page, 'refund 3');
});

visit('an undecided transaction is committed', stage.open, async () => {
  await find('t1');
  await see(page, 'Its producer has neither committed nor rolled back');
  await open('Transactions');
  await act(row(page, 'captured'), 'Commit', 'Committed.');
  await see(page, 'No transaction is undecided');
});

visit('an offset is reset after a preview', stage.open, async () => {
  await jump('#/groups?name=shipping');
  await press(page, 'Reset offset');
  await see(page, 'The lag goes from 0 to 2.');
  await page.getByLabel('Read from').selectOption('latest');
  await see(page, 'The lag goes from 0 to 0.');
  await page.getByLabel('Read from').selectOption('earliest');
  await see(page, 'The lag goes from 0 to 2.');
  await press(page, 'Reset');
  await see(page, 'shipping now has 2 messages to read.');
});

visit('a topic is deleted only by its name', stage.open, async () => {
  await jump('#/topics?name=scratch');
  await press(page, 'Delete');
  const dialog = page.getByRole('dialog');
  await dialog.getByRole('textbox').fill('scratc');
  assert.ok(await dialog.getByRole('button', { name: 'Delete' }).isDisabled());
  await dialog.getByRole('textbox').fill('scratch');
  await press(dialog, 'Delete');
  await see(page, 'Deleted scratch.');
});

visit('markup in a body, key, tag, property or client id stays text', stage.open, async () => {
  const shows = async (...places) => {
    for (const place of places) await see(page.locator('main, dialog'), markup(place));
    assert.equal(await page.locator('b, main img, dialog img').count(), 0);
  };
  await find(markup('key'));
  await shows('body', 'key', 'tag', 'property', 'group');
  await press(page, 'Release');
  await see(page.getByRole('dialog'), markup('group'));
  await shows();
  await press(page, 'Cancel');
  for (const [address, ...places] of [
    ['#/groups?name=audit', 'client'],
    ['#/dead-letters?group=audit', 'body', 'key', 'tag'],
    ['#/clients', 'client'],
    ['#/parked', 'body', 'group'],
    [`#/search?term=${encodeURIComponent(markup('absent'))}`, 'absent'],
  ]) {
    await jump(address);
    await shows(...places);
  }
});

visit('the charts fill, and elections have reasons', stage.open, async () => {
  await page.getByRole('img', { name: 'Lag' }).waitFor();
  await open('Elections');
  await see(row(page, 'g1'), 'Now');
  assert.match(await row(page, 'g1').getByRole('cell').last().innerText(), /\w+ \w+/);
});

visit('only an admin logs in, and logging out ends the session', stage.guarded, async () => {
  const logIn = async (key, secret) => {
    await page.getByLabel('Access key').fill(key);
    await page.getByLabel('Secret').fill(secret);
    await press(page, 'Log in');
  };
  await logIn('ops', 'not the secret at all');
  await see(page, 'The access key or its secret is wrong');
  await logIn('shop', stage.secret);
  await see(page, 'The access key shop may not');
  await logIn('ops', stage.secret);
  await see(page.locator('.node'), 'Master');

  const cookies = await page.context().cookies();
  assert.deepEqual(
    cookies.map((it) => [it.httpOnly, it.sameSite]),
    [[true, 'Strict']],
  );
  await press(page, 'Log out ops');
  await page.getByLabel('Secret').waitFor();
  await page.context().addCookies(cookies);
  await page.reload();
  await page.getByLabel('Secret').waitFor();
});

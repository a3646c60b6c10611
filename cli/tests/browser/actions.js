// Finding what is stuck, and freeing it.

import assert from 'node:assert/strict';
import {
  act,
  cellsOf,
  dialog,
  fact,
  find,
  jump,
  open,
  page,
  press,
  row,
  see,
  stage,
  visit,
} from './harness.js';

const markup = (place) => stage.markup.replace('PLACE', place);

visit('a message is found by key, id and time, with why it is stuck', '', async () => {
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

visit('a parked key is released, once that is confirmed', '', async () => {
  await open('Groups');
  await row(page, 'billing').getByRole('link', { name: 'Parked key' }).click();
  assert.equal((await cellsOf(row(page, 'm-paid')))['Message group'], 'customer-7');
  await press(row(page, 'customer-7'), 'Skip');
  await see(dialog, 'm-paid');
  await press(page, 'Cancel');
  await act(row(page, 'customer-7'), 'Release', 'Released m-paid of customer-7.');
  await see(page, 'No key of this group is parked');
});

visit('one dead letter is redriven and another purged', '', async () => {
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

visit('an undecided transaction is committed', '', async () => {
  await find('t1');
  await see(page, 'Its producer has neither committed nor rolled back');
  await open('Transactions');
  await act(row(page, 'captured'), 'Commit', 'Committed.');
  await see(page, 'No transaction is undecided');
});

visit('an offset is reset after a preview', '#/groups?name=shipping', async () => {
  await press(page, 'Reset offset');
  await see(fact(dialog, 'Delivered again'), '2 settled');
  await page.getByLabel('Read from').selectOption('latest');
  await see(fact(dialog, 'Delivered again'), '0 settled');
  await page.getByLabel('Read from').selectOption('earliest');
  await see(fact(dialog, 'Delivered again'), '2 settled');
  await press(page, 'Reset');
  await see(page, 'shipping now has 2 messages to read.');
});

visit('a topic is deleted only by its name', '#/topics?name=scratch', async () => {
  await press(page, 'Delete');
  await dialog.getByRole('textbox').fill('scratc');
  assert.ok(await dialog.getByRole('button', { name: 'Delete' }).isDisabled());
  await dialog.getByRole('textbox').fill('scratch');
  await press(dialog, 'Delete');
  await see(page, 'Deleted scratch.');
});

visit('markup in a body, key, tag, property or client id stays text', '', async () => {
  const shows = async (...places) => {
    for (const place of places) await see(page.locator('main, dialog'), markup(place));
    assert.equal(await page.locator('b, main img, dialog img').count(), 0);
  };
  await find(markup('key'));
  await shows('body', 'key', 'tag', 'property', 'group');
  await press(page, 'Release');
  await see(dialog, markup('group'));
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

visit('the charts fill, and elections have reasons', '', async () => {
  await page.getByRole('img', { name: 'Lag' }).waitFor();
  await open('Elections');
  await see(row(page, 'g1'), 'Now');
  assert.match(await row(page, 'g1').getByRole('cell').last().innerText(), /\w+ \w+/);
});

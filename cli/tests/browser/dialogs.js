// An action does what its dialog showed, or says why not.

import assert from 'node:assert/strict';
import {
  act,
  cue,
  dialog,
  fact,
  find,
  intercept,
  jump,
  lacks,
  main,
  page,
  press,
  refreshed,
  row,
  see,
  visit,
} from './harness.js';

const focused = () =>
  page.evaluate(() => {
    const { tagName, textContent } = document.activeElement;
    return [tagName, textContent, document.activeElement.closest('tr')?.cells[0].textContent];
  });

visit('a skip from a stale page spares the message that is parked by then', '', async () => {
  await find('s4');
  await see(row(page, 'desk'), 'Behind a parked key');
  await cue('skip s1 and park s2');
  await press(page, 'Skip');
  await press(dialog, 'Skip');
  await page.locator('.toast, dialog .notice').waitFor();
  await cue('desk has given up s1');
  await see(dialog, 's1');
  await press(dialog, 'Close');
  await see(row(page, 'desk'), 'An earlier message of ticket-1, s2, ran out of attempts.');
});

visit('a skip that is pressed again after a lost reply acts once', '', async () => {
  await find('s4');
  await intercept('unpark', (route) => route.fetch().then(() => route.abort()));
  await press(page, 'Skip');
  await press(dialog, 'Skip');
  await see(dialog, 'does not answer');
  await cue('park the next');
  await press(dialog, 'Skip');
  await see(page.getByRole('status'), 'Skipped');
  await cue('desk has given up s1 s2');
});

visit('neither Esc nor Back hides the failure of a pending action', '', async () => {
  await page.getByRole('link', { name: 'Parked keys' }).click();
  let fail;
  const sent = new Promise((resolve) => (fail = resolve));
  await intercept('unpark', fail);
  await press(row(page, 'ticket-1'), 'Release');
  await press(dialog, 'Release');
  const route = await sent;
  for (let presses = 0; presses < 3; presses++) await page.keyboard.press('Escape');
  await page.goBack();
  await route.abort();
  await see(dialog, 'It may have been done');
  assert.deepEqual((await focused()).slice(0, 2), ['BUTTON', 'Close']);
  await page.keyboard.press('Escape');
  await dialog.waitFor({ state: 'detached' });
});

visit(
  'the focus stays in the list after an action, and on the page after the last',
  '#/parked?group=shelf&topic=returns',
  async () => {
    await see(main, '2 keys');
    const [, second] = await main.locator('tbody td:first-child').allTextContents();
    const release = () =>
      refreshed(() => act(main.locator('tbody tr').first(), 'Release', 'Released'));
    await release();
    assert.deepEqual(await focused(), ['BUTTON', 'Release', second]);
    await release();
    assert.deepEqual((await focused()).slice(0, 2), ['H1', 'Parked keys']);
  },
);

visit(
  'a redrive that does less than was asked says why',
  '#/dead-letters?group=courier',
  async () => {
    await page.getByLabel('Select all').check();
    await cue('gimbal topic delete letters --yes');
    await press(page, 'Redrive');
    await press(dialog, 'Redrive');
    await see(dialog, 'Redrove 0 of 1 dead letter. 1 came from a topic that has been deleted');
    await refreshed(() => press(dialog, 'Close'));

    await page.getByLabel('Select all').check();
    await cue('gimbal dead-letter purge courier --all --yes');
    await press(page, 'Redrive');
    await press(dialog, 'Redrive');
    await see(dialog, 'Redrove 0 of 1 dead letter. 1 had been redriven or purged already');
  },
);

visit(
  'a preview tells what a reset replays and drops, and a search what it did',
  '#/groups?name=books',
  async () => {
    await press(page, 'Reset offset');
    await page.getByLabel('Read from').selectOption('offset');
    await dialog.getByRole('spinbutton', { name: 'Offset' }).fill('4');
    await see(fact(dialog, 'Dropped for good'), /^4 unsettled/);
    await see(fact(dialog, 'Delivered again'), /^4 settled/);
    await press(dialog, 'Reset');
    await see(page, 'books now has 4 messages to read.');
    await find('entry-0');
    await see(row(page, 'books'), 'A reset passed over it');
  },
);

visit('a preview counts only what the filter lets through', '#/groups?name=picky', async () => {
  await press(page, 'Reset offset');
  await see(fact(dialog, 'To read afterwards'), /^3 messages/);
});

visit(
  'the page of a deleted topic says so, and does not bring it back',
  '#/topics?name=fleeting',
  async () => {
    await see(main, 'Retained');
    await cue('gimbal topic delete fleeting --yes');
    await press(page, 'Refresh');
    await see(page, 'There is no topic "fleeting"');
    await lacks(main, /Retained/);
    await jump('#/topics?name=fleeting');
    await see(page, 'There is no topic "fleeting"');
  },
);

visit(
  'a delete from a stale page spares a new topic of that name',
  '#/topics?name=reborn',
  async () => {
    await press(page, 'Delete');
    await cue('gimbal topic delete reborn --yes');
    await cue('gimbal topic create reborn');
    await dialog.getByRole('textbox').fill('reborn');
    await press(dialog, 'Delete');
    await see(dialog, 'deleted and created anew');
  },
);

// Every item of a long list can be reached, there is a way back, and no page is blank.

import assert from 'node:assert/strict';
import { act, follow, jump, lacks, main, page, press, refreshed, see, visit } from './harness.js';

const listed = () => main.locator('.brief a').allTextContents();
const ids = (from, to) => Array.from({ length: to - from }, (_, at) => `burst-${from + at}`);

async function turn(name) {
  await refreshed(() => follow(main, name));
  await main.locator('h1').waitFor();
}

for (const [address, verb, outcome] of [
  ['parked', 'Release', 'Released'],
  ['dead-letters', 'Purge', 'Purged 1'],
  ['transactions', 'Roll back', 'Rolled back'],
]) {
  visit(
    `the pages of ${address} lead back, and an emptied one is left`,
    `#/${address}`,
    async () => {
      await main.locator('table').waitFor();
      const first = await listed();
      await turn('Next page');
      assert.equal(new Set([...first, ...(await listed())]).size, 1001);
      await lacks(main, /Next page/);
      await turn('Previous page');
      assert.deepEqual(await listed(), first);

      await turn('Next page');
      if (address === 'dead-letters') await page.getByLabel('Select all').check();
      await refreshed(() => act(main, verb, outcome));
      assert.deepEqual(await listed(), first);
      await lacks(main, /(Next|Previous) page/);
    },
  );
}

visit('the rows past a thousand can be opened', '#/topics?name=wide', async () => {
  await main.getByText('24 more rows').click();
  await main.locator('td:text-is("1023")').waitFor();
});

visit(
  'browsing passes 250 messages of one second, both ways',
  '#/search?topic=burst&from=2020-01-01T00:00',
  async () => {
    await main.locator('table').waitFor();
    assert.deepEqual(await listed(), ids(0, 100));
    await turn('Newer');
    await turn('Newer');
    assert.deepEqual(await listed(), ids(200, 250));
    await lacks(main, /Newer/);
    await turn('Older');
    assert.deepEqual(await listed(), ids(100, 200));
  },
);

visit('browsing a quiet topic opens at its newest messages', '', async () => {
  await page.clock.setFixedTime(Date.now() + 3_600_000);
  await jump('#/topics?name=burst');
  await press(page, 'Browse messages');
  await see(main, 'burst-249');
  assert.deepEqual(await listed(), ids(150, 250));
});

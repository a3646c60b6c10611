// Groups of classic consumers, which read by offset.

import assert from 'node:assert/strict';
import {
  cellsOf,
  cue,
  dialog,
  fact,
  find,
  follow,
  jump,
  main,
  page,
  press,
  refreshed,
  row,
  see,
  visit,
} from './harness.js';

const queues = main.locator('section', { hasText: 'Queues of' });
const queue = queues.locator('tbody tr');

visit(
  'the lock of a consumer that has died is shown as the cause',
  '#/groups?name=shipping',
  async () => {
    const { Owner, Lock, Offset, Lag } = await cellsOf(queue);
    assert.deepEqual([Owner, Offset, Lag], ['10.0.0.2@leaver', '1', '2']);
    assert.match(Lock, /^10\.0\.0\.2@leaver.*ends in/);
    await cue("the lock's holder dies");
    await see(queue, 'Locked by a consumer that left');
    assert.match((await cellsOf(queue)).Lock, /leaver.*Has left/);
  },
);

visit('a broadcast group is listed, without a lag of zero', '#/groups', async () => {
  await see(row(main, 'caches'), 'each member keeps its own offsets');
  await jump('#/groups?name=caches');
  assert.equal(await fact(main, 'Lag').innerText(), 'unknown');
});

visit(
  'a stalled queue needs attention, and its head is shown before it is skipped',
  '',
  async () => {
    await page.setViewportSize({ width: 360, height: 720 });
    await main.locator('li', { hasText: 'billing has 1 stalled queue' }).getByRole('link').click();
    await see(queue, 'Stalled queue');
    const { Owner, Rate, Stalled } = await cellsOf(queue);
    assert.equal(Owner, '10.0.0.1@stuck');
    assert.match(`${Rate} ${Stalled}`, /^[\d.]+\/s \d+[sm]/);

    await press(queue, 'Skip');
    await see(dialog, 'poison');
    await refreshed(() => press(dialog, 'Skip'));
    assert.equal((await cellsOf(queue)).Offset, '2');
    await find('poison');
    await see(row(page, 'billing'), 'an operator skipped it');
  },
);

visit('a refusal that cannot reach its application is shown', '', async () => {
  await main.locator('li', { hasText: 'A client of picky is refused.' }).getByRole('link').click();
  const refusal = row(main.locator('section', { hasText: 'Refused clients' }), '10.0.0.5@picky');
  const { Topic, Why } = await cellsOf(refusal);
  assert.equal(Topic, 'orders');
  assert.match(Why, /filter/);
  await follow(refusal, 'picky');
  await see(main.locator('h1'), 'picky');
  await see(refusal, Why);
});

// With a part of the cluster down, the pages show what the rest knows, and say what is missing.

import assert from 'node:assert/strict';
import {
  cellsOf,
  cue,
  fact,
  jump,
  lacks,
  main,
  page,
  press,
  refreshed,
  row,
  see,
  stage,
  visit,
} from './harness.js';

const INCOMPLETE = 'This is incomplete: no answer from g2.';

visit('a broker that is down is never folded away, and what is can be opened', '', async () => {
  await see(main.locator('.concerns'), `Broker ${stage.down}: down`);
  await main.getByText(/and \d+ more/).click();
  await see(main, 'ledger has');
  await refreshed(() => press(page, 'Refresh'));
  await see(main, 'ledger has');
});

visit('the stuck pages list what the other replica group holds', '', async () => {
  await cue('stop g2');
  for (const address of ['parked?group=billing', 'dead-letters?group=ledger', 'transactions']) {
    await jump(`#/${address}`);
    await see(main, INCOMPLETE);
    const count = await main.locator('.brief').count();
    assert.ok(count > 0 && count < stage.spread, `${address} lists ${count}`);
    await see(main, `≥ ${count}`);
  }
});

visit('what only the missing replica group knows is unknown, not none', '', async () => {
  for (const address of [
    'parked?group=remote',
    'dead-letters?group=remote',
    'transactions?topic=far',
    'search?term=far-0',
    'topics?name=far',
  ]) {
    await jump(`#/${address}`);
    await see(main, INCOMPLETE);
    await see(main.locator('.empty'), 'Unknown');
    await lacks(main, /\bNo (key|dead|transaction|such|group)|has no/);
  }
  assert.equal(await fact(main, 'Retained').innerText(), 'unknown');
});

visit('a sum that lacks a part is marked, and one that is whole is not', '#/topics', async () => {
  const retained = async (topic) => (await cellsOf(row(main, topic))).Retained;
  assert.deepEqual([await retained('far'), await retained('near')], ['unknown', '1']);
  await see(row(main, 'near'), '0/s');
  assert.equal((await cellsOf(row(main, 'orders'))).Sent, 'unknown');
  assert.match(await retained('orders'), /^≥ \d/);

  await jump('#/groups');
  assert.match((await cellsOf(row(main, 'billing'))).Parked, /^≥ \d/);
  const { Lag, Cause } = await cellsOf(row(main, 'ledger'));
  assert.deepEqual([Lag, Cause], ['unknown', 'Unknown']);
  await see(row(main, 'remote'), 'it may have one in g2');

  await jump('#/groups?name=billing');
  assert.equal(await fact(main, 'Dead letters').innerText(), 'unknown');
  await jump('');
  assert.equal(await fact(main, 'Expired unread').innerText(), 'unknown');
});

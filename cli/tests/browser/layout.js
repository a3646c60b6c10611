// Everything stays on the screen, and a refresh leaves the operator where they were.

import assert from 'node:assert/strict';
import {
  cue,
  dialog,
  jump,
  main,
  page,
  press,
  refreshed,
  row,
  see,
  stage,
  visit,
} from './harness.js';

/** Whatever reaches past the window, or is cut off by what it lies in. */
const offScreen = () =>
  page.evaluate(() => {
    const isOff = (element) => {
      const { left, right, width } = element.getBoundingClientRect();
      const frame = element.parentElement.closest('.scroll, .card, dialog, nav, html');
      const bounds = frame.getBoundingClientRect();
      return (
        width > 0 && (left < bounds.left - 1 || right > Math.min(bounds.right, innerWidth) + 1)
      );
    };
    const parts = document.querySelectorAll(
      'a, button, input, select, td, dd, h1, h2, li, .node, .badge',
    );
    return [...parts].filter(isOff).map((it) => `${it.tagName} ${it.textContent.slice(0, 50)}`);
  });

for (const [device, width] of [
  ['a desktop', 1280],
  ['a tablet', 820],
  ['a phone', 360],
]) {
  visit(`long names and every button fit on ${device}`, '', async () => {
    await page.setViewportSize({ width, height: 720 });
    const pages = ['', 'topics', 'groups', 'parked', 'transactions', 'clients', 'elections'];
    for (const { topic, group } of stage.names)
      pages.push(
        `topics?name=${topic}`,
        `groups?name=${group}`,
        `dead-letters?group=${group}`,
        `search?topic=${topic}`,
        `search?term=${topic}`,
      );
    await main.locator('h1').waitFor();
    for (const path of pages.reverse()) {
      await refreshed(() => page.evaluate((hash) => (location.hash = hash), `#/${path}`));
      await main.locator('h1').waitFor();
      assert.deepEqual(await offScreen(), [], path);
    }
    for (const [path, verb, shown] of [
      ['parked', 'Skip', 'overtake'],
      [`groups?name=${stage.names[1].group}`, 'Reset offset', 'Delivered again'],
    ]) {
      await jump(`#/${path}`);
      await press(main.locator('tbody tr:has(button)').last(), verb);
      await see(dialog, shown);
      assert.deepEqual(await offScreen(), [], verb);
    }
  });
}

visit('a refresh keeps what is scrolled', '#/search?term=long-body', async () => {
  await page.setViewportSize({ width: 360, height: 400 });
  const offsets = () => main.locator('pre').evaluate((body) => [scrollY, body.scrollTop]);
  await main.locator('pre').evaluate((body) => [window, body].map((it) => it.scrollTo(0, 150)));
  assert.deepEqual(await offsets(), [150, 150]);
  await refreshed(() => page.getByRole('button', { name: 'Refresh' }).dispatchEvent('click'));
  assert.deepEqual(await offsets(), [150, 150]);
});

visit(
  'a page goes on refreshing while its filter or a link has the focus',
  '#/topics',
  async () => {
    await page.getByLabel('Filter').click();
    await page.keyboard.type('frsh');
    await page.keyboard.press('ArrowLeft');
    await page.keyboard.press('ArrowLeft');
    await cue('gimbal topic create fresh-1');
    await refreshed();
    await page.keyboard.type('e');
    await see(main, 'fresh-1');
    assert.equal(await main.locator('tbody tr').count(), 1);

    await page.keyboard.press('Tab');
    await cue('gimbal topic create fresh-0');
    await row(main, 'fresh-0').waitFor();
    assert.equal(await page.locator(':focus').innerText(), 'fresh-1');
  },
);

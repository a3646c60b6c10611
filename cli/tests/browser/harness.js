// An operator in Chromium. A test in compat-tests/tests/compat/browser/ sets the stage for each of
// the other scripts, answers its cues, and checks what its steps did.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, test } from 'node:test';
import { chromium } from 'playwright-core';

export const stage = JSON.parse(process.argv[2]);
const browser = await chromium.launch({
  executablePath: stage.chromium,
  args: [
    '--disable-background-networking',
    '--disable-gpu',
    '--no-proxy-server',
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
});
after(async () => {
  await browser.close();
  process.stdin.destroy();
});
// The test that started this has failed.
process.stdin.on('end', () => process.exit(1)).resume();

export const page = await browser.newPage();
page.setDefaultTimeout(60_000);
const problems = [];
page.on('pageerror', (error) => problems.push(error.message));
page.on('console', (line) => {
  const isRefusal = line.location().url.includes('/api/');
  if (line.type() === 'error' && !isRefusal) problems.push(line.text());
});
page.on('request', (request) => {
  if (!stage.consoles.includes(new URL(request.url()).host)) problems.push(request.url());
});

/** Opens a page for the steps. Fails on a script's error, a breach of the page's policy, and a request to anywhere else. */
export function visit(name, fragment, steps) {
  test(name, async () => {
    try {
      await page.setViewportSize({ width: 1280, height: 720 });
      await jump(fragment);
      await steps();
    } catch (error) {
      console.log(problems.splice(0), (await page.locator('body').innerText()).slice(0, 3000));
      throw error;
    } finally {
      await page.unrouteAll({ behavior: 'ignoreErrors' });
    }
    assert.deepEqual(problems.splice(0), []);
  });
}

/** Has the test do something, and waits for that. */
export async function cue(words) {
  const done = once(process.stdin, 'data');
  console.error(`cue: ${words}`);
  await done;
}

/** The blank page keeps the last page's text from passing for the next one's. */
export async function jump(fragment, address = stage.consoles[0]) {
  await page.goto('about:blank');
  await page.goto(`http://${address}/${fragment}`);
}

export const main = page.locator('main');
export const dialog = page.locator('dialog');
export const see = (scope, text) =>
  scope.getByText(text).filter({ visible: true }).first().waitFor();
export const press = (scope, name) => scope.getByRole('button', { name, exact: true }).click();
export const follow = (scope, name) => scope.locator(`a:text-is("${name}")`).first().click();
export const row = (scope, hasText) => scope.locator('tr', { hasText });
export const open = (name) => page.getByRole('navigation').getByRole('link', { name }).click();

/** The value beside a label, in a tile or a list of facts. */
export const fact = (scope, label) => scope.locator(`dt:text-is("${label}") + dd`);

export async function lacks(scope, pattern) {
  assert.doesNotMatch(await scope.innerText(), pattern);
}

/** A row's cells, by the titles of their columns. */
export const cellsOf = (found) =>
  found.evaluate((tr) => {
    const titles = tr.closest('table').querySelectorAll('th');
    return Object.fromEntries(
      [...tr.cells].map((td, at) => [titles[at].textContent, td.textContent]),
    );
  });

export async function act(scope, verb, outcome) {
  await press(scope, verb);
  await press(dialog, verb);
  await see(page.getByRole('status'), outcome);
}

export async function find(term) {
  await page.getByLabel('Find a message').fill(term);
  await page.keyboard.press('Enter');
}

export async function logIn(key, secret) {
  await page.getByLabel('Access key').fill(key);
  await page.getByLabel('Secret').fill(secret);
  await press(page, 'Log in');
}

/** Waits until the page's content has been replaced, after `cause` if there is one. */
export async function refreshed(cause) {
  const title = await main.locator('h1').elementHandle();
  await cause?.();
  await page.waitForFunction((old) => !old.isConnected, title);
}

/** Hands the next call of this name to `handle`, in place of the broker. */
export async function intercept(name, handle) {
  let isDone = false;
  await page.route('**/api/call', (route) => {
    if (isDone || !(name in route.request().postDataJSON())) return route.fallback();
    isDone = true;
    return handle(route);
  });
}

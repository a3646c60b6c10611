// The frame around the pages: login, navigation, and keeping the page fresh.

import { LoginNeeded, NotFound, post } from './api.js';
import { button, el, fill, form, go, icon, muted, notice, route } from './dom.js';
import { localTime, sentence } from './format.js';
import { clients } from './pages/clients.js';
import { deadLetters } from './pages/dead-letters.js';
import { elections } from './pages/elections.js';
import { groups } from './pages/groups.js';
import { login } from './pages/login.js';
import { overview } from './pages/overview.js';
import { parked } from './pages/parked.js';
import { search } from './pages/search.js';
import { topics } from './pages/topics.js';
import { transactions } from './pages/transactions.js';
import { focusIn, refresh, restoreFocus } from './refresh.js';

const REFRESH_MS = 5000;
const LENS = 'M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5';

/** Pages with actions on rows are not live: a row must not move under the pointer. */
const PAGES = [
  {
    path: '',
    title: 'Overview',
    show: overview,
    isLive: true,
    glyph: 'M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z',
  },
  { path: 'search', title: 'Messages', show: search, glyph: LENS },
  {
    path: 'topics',
    title: 'Topics',
    show: topics,
    isLive: true,
    glyph: 'M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5',
  },
  {
    path: 'groups',
    title: 'Groups',
    show: groups,
    isLive: true,
    glyph:
      'M6 8a3 3 0 1 0 6 0a3 3 0 1 0-6 0M3 20a6 6 0 0 1 12 0M16 5a3 3 0 0 1 0 6M18 15a6 6 0 0 1 3 5',
  },
  {
    section: 'Stuck',
    path: 'parked',
    title: 'Parked keys',
    show: parked,
    glyph: 'M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M10 9v6M14 9v6',
  },
  {
    path: 'dead-letters',
    title: 'Dead letters',
    show: deadLetters,
    glyph: 'M3 5h18v14H3zM3 6l9 7 9-7',
  },
  {
    path: 'transactions',
    title: 'Transactions',
    show: transactions,
    glyph: 'M4 8h15l-4-4M20 16H5l4 4',
  },
  {
    section: 'Cluster',
    path: 'clients',
    title: 'Clients',
    show: clients,
    isLive: true,
    glyph: 'M9 3v4M15 3v4M6 7h12v4a6 6 0 0 1-12 0zM12 17v4',
  },
  {
    path: 'elections',
    title: 'Elections',
    show: elections,
    isLive: true,
    glyph: 'M5 21V4h14l-3 4 3 4H5',
  },
];

const content = el('main');
const problem = el('div', { className: 'problem', role: 'alert' });
const logoutProblem = el('div', { className: 'problem', role: 'alert' });
const freshness = el('span');
const pause = el('span');
const term = el('input', {
  type: 'search',
  placeholder: 'Find a message by id, key or message group',
  ariaLabel: 'Find a message',
});
const links = PAGES.map(({ path, title, glyph }) =>
  el('a', { href: route(path) }, icon(glyph), title),
);
/** Rises with each load, so that a slow reply cannot replace a newer page. */
let loads = 0;
let timer = 0;

/** Where the focus was on the page before, until the next one is there. @type {ReturnType<typeof focusIn>} */
let focusBefore;

/** @param {Child} news For the login form. */
async function start(news = null) {
  /** @type {Session} */
  let session;
  try {
    session = await post('session');
  } catch (error) {
    if (error instanceof LoginNeeded) return showLogin(news);
    const again = button('Try again', () => start());
    return fill(document.body, notice('bad', sentence(error), ' ', again));
  }
  const find = () => {
    if (term.value.trim()) go('search', { term: term.value.trim() });
    term.value = '';
  };
  for (const part of [content, problem, logoutProblem]) fill(part);
  fill(
    document.body,
    el(
      'nav',
      {},
      el('div', 'brand', el('img', { src: 'assets/icon.svg', alt: '' }), 'Gimbal'),
      PAGES.map(({ section }, index) => [section && el('h2', {}, section), links[index]]),
      el(
        'footer',
        {},
        muted(`Served by ${session.broker}`),
        session.access_key
          ? button(`Log out ${session.access_key}`, logOut)
          : muted('No login is required'),
      ),
    ),
    el(
      'div',
      'column',
      el(
        'header',
        'top',
        form('finder', find, icon(LENS), term, el('kbd', {}, '/')),
        el('span', 'freshness muted', freshness, pause),
        button('Refresh', load),
      ),
      logoutProblem,
      problem,
      content,
    ),
  );
  await load();
}

/** @param {Child} news */
function showLogin(news = null) {
  fill(
    document.body,
    login(() => start(), news),
  );
  document.querySelector('input')?.focus();
}

async function logOut() {
  try {
    /** @type {{problem?: string | null}} */
    const { problem } = await post('logout');
    showLogin(problem && notice('warn', sentence(problem)));
  } catch (error) {
    if (error instanceof LoginNeeded) return showLogin();
    fill(logoutProblem, notice('bad', 'You are still logged in. ', sentence(error), ' Try again.'));
    window.scrollTo(0, 0);
  }
}

async function load() {
  clearTimeout(timer);
  const turn = ++loads;
  if (!content.isConnected) return;
  const [, path = '', query = ''] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const page = PAGES.find((it) => it.path === path) ?? PAGES[0];
  links.forEach((link, index) => (link.ariaCurrent = PAGES[index] === page ? 'page' : null));
  document.title = `${page.title} · Gimbal`;
  try {
    const shown = await page.show(new URLSearchParams(query));
    if (turn !== loads) return;
    const focus = focusIn(content) ?? focusBefore;
    focusBefore = undefined;
    refresh(content, shown);
    restoreFocus(content, focus);
    fill(problem);
    fill(freshness, `As of ${localTime(Date.now()).slice(11)}`);
  } catch (error) {
    if (turn !== loads) return;
    if (error instanceof LoginNeeded) return showLogin();
    if (error instanceof NotFound) fill(content);
    fill(
      problem,
      notice('bad', sentence(error), content.hasChildNodes() && ' What follows is out of date.'),
    );
  }
  fill(pause);
  const loadUnlessInUse = () => {
    // A refresh would take away the selection, or the button that a dialog returns the focus to.
    const isSelecting =
      !getSelection()?.isCollapsed && content.contains(getSelection()?.anchorNode ?? null);
    fill(pause, isSelecting && ' · paused while text is selected');
    if (isSelecting || document.hidden || document.querySelector('dialog'))
      timer = setTimeout(loadUnlessInUse, 1000);
    else load();
  };
  if (page.isLive) timer = setTimeout(loadUnlessInUse, REFRESH_MS);
}

window.addEventListener('reload', load);
window.addEventListener('hashchange', () => {
  const dialog = document.querySelector('dialog');
  if (dialog?.ariaBusy !== 'true') dialog?.close();
  focusBefore = focusIn(content);
  fill(content);
  fill(problem);
  fill(freshness);
  load();
});
window.addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target instanceof HTMLInputElement) return;
  if (!term.isConnected || document.querySelector('dialog')) return;
  event.preventDefault();
  term.focus();
});
start();

// The frame around the pages: login, navigation, and keeping the page fresh.

import { LoginNeeded, post } from './api.js';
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
const freshness = el('span', 'freshness muted');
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

async function start() {
  /** @type {Session} */
  let session;
  try {
    session = await post('session');
  } catch (error) {
    return fill(
      document.body,
      error instanceof LoginNeeded ? login(start) : notice('bad', sentence(error)),
    );
  }
  const logOut = () => post('logout').then(start, start);
  const find = () => {
    if (term.value.trim()) go('search', { term: term.value.trim() });
    term.value = '';
  };
  fill(content);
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
        freshness,
        button('Refresh', load),
      ),
      problem,
      content,
    ),
  );
  await load();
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
    fill(content, shown);
    fill(problem);
    fill(freshness, `As of ${localTime(Date.now()).slice(11)}`);
  } catch (error) {
    if (turn !== loads) return;
    if (error instanceof LoginNeeded) return fill(document.body, login(start));
    fill(
      problem,
      notice('bad', sentence(error), content.hasChildNodes() && ' What follows is out of date.'),
    );
  }
  const refresh = () => (isInUse() ? (timer = setTimeout(refresh, 1000)) : load());
  if (page.isLive) timer = setTimeout(refresh, REFRESH_MS);
}

/** A refresh would take away a selection, the keyboard's place or a chart's reading. */
const isInUse = () =>
  document.hidden ||
  getSelection()?.isCollapsed === false ||
  document.querySelector('dialog, main :focus-visible, .chart svg:hover') !== null;

window.addEventListener('reload', load);
window.addEventListener('hashchange', () => {
  document.querySelector('dialog')?.close();
  fill(content);
  fill(problem);
  fill(freshness);
  load();
});
window.addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  term.focus();
});
start();

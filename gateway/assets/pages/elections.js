import { call } from '../api.js';
import { badge, card, el, heading, muted, table, when } from '../dom.js';
import { dateTime, sentence } from '../format.js';
import { incomplete, noneUnless } from '../unknown.js';

/** @type {Page} */
export async function elections() {
  const view = await call('status', { without_catalog: true });
  const { elections, replica_groups } = view;
  const missing = view.controller_leader === undefined ? ['the controllers'] : [];
  const reigning = new Set(
    replica_groups.filter((it) => it.master).map((it) => `${it.name} ${it.epoch}`),
  );
  return [
    heading('Elections', 'The last 100 changes of master, and why each was made.'),
    incomplete(missing),
    card(
      null,
      table(
        [...elections].reverse(),
        [
          ['When', (it) => el('div', 'brief', dateTime(it.at_ms), muted(when(it.at_ms))), 'tight'],
          ['Replica group', (it) => it.replica_group],
          ['Epoch', (it) => String(it.epoch), 'number tight'],
          [
            'Master',
            (it) => [
              el('strong', {}, it.master),
              ' ',
              reigning.has(`${it.replica_group} ${it.epoch}`) && badge('Now', 'info'),
            ],
          ],
          ['Reason', (it) => sentence(it.reason)],
        ],
        noneUnless(missing, 'No election is recorded'),
      ),
    ),
  ];
}

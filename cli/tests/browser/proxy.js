// The console of the compose cluster, whose proxy moves the browser to another broker.

import {
  act,
  cue,
  find,
  logIn,
  main,
  open,
  page,
  press,
  row,
  see,
  stage,
  visit,
} from './harness.js';

visit('a session, an action and a logout hold as the proxy changes brokers', '', async () => {
  await logIn('admin', stage.secret);
  await see(page, 'Served by b1');
  await find('order-1');
  await see(row(main, 'billing'), 'Parked');

  await cue('stop b1');
  await page.reload();
  await see(page, 'Served by b2');
  await act(main, 'Skip', 'Skipped');
  await open('Overview');
  await see(main, 'Broker b1: down');
  await see(main, 'billing has 1 dead letter.');

  const copy = await page.context().cookies();
  await press(page, 'Log out admin');
  await page.getByLabel('Secret').waitFor();
  await cue('replace b2 with b1');
  await page.context().addCookies(copy);
  await page.reload();
  await logIn('admin', stage.secret);
  await see(page, 'Served by b1');
});

import { call, deadLetterCounts, history, measure } from '../api.js';
import { charts } from '../chart.js';
import { badge, card, el, folded, heading, link, muted, tiles } from '../dom.js';
import { age, count, rate, sentence, size, span, sum } from '../format.js';
import { ageOf, byUrgency, lagOf } from '../lag.js';
import { atLeast, incomplete } from '../unknown.js';

/** A wait that is longer than this needs attention. */
const PATIENCE_MS = 60_000;
const LOSS_NEWS_MS = 24 * 60 * 60 * 1000;
/** More than this are folded away, apart from those about a node. */
const MAX_CONCERNS = 6;

/** @type {Page} */
export async function overview() {
  const [view, measured, { points, now }] = await Promise.all([
    call('status', { without_catalog: true }),
    measure(),
    history(),
  ]);
  const ofNodes = worstFirst([...nodeConcerns(view), ...securityConcerns(view)]);
  const concerns = [
    ...ofNodes,
    ...worstFirst([
      ...lossConcerns(view),
      ...refusalConcerns(view),
      ...deliveryConcerns(view, measured),
    ]),
  ];
  const rest = concerns.slice(Math.max(MAX_CONCERNS, ofNodes.length));
  const isPartial = measured.missing.length > 0;
  /** @param {(summary: Summary) => number} value */
  const total = (value) =>
    atLeast(
      sum(view.replica_groups, (it) => (it.summary ? value(it.summary) : 0)),
      isPartial || view.replica_groups.some((it) => !it.summary),
    );
  const brokers = view.replica_groups.flatMap((group) => group.brokers);
  const oldest = byUrgency(measured.subscriptions)[0]?.oldest_stored_at_ms;
  return [
    heading(
      'Overview',
      brokers.length === 0
        ? 'This broker has not reached the controllers yet'
        : [
            count(brokers.length, 'broker'),
            count(view.replica_groups.length, 'replica group'),
            count(view.topics_left_out ?? NaN, 'topic'),
            `format version ${view.format_version ?? 'unknown'}`,
          ].join(' · '),
      concerns.length === 0 &&
        measured.missing.length === 0 &&
        badge('Nothing needs attention', 'good'),
    ),
    incomplete(measured.missing),
    concerns.length > 0 &&
      card('Needs attention', [
        el('ul', 'concerns', concerns.slice(0, concerns.length - rest.length)),
        rest.length > 0 &&
          folded('concerns', `and ${rest.length} more`, () => el('ul', 'concerns', rest)),
      ]),
    tiles([
      ['Sent', rate(now('cluster').sent)],
      ['Delivered', rate(now('cluster').delivered)],
      ['Lag', atLeast(sum(measured.subscriptions, lagOf), isPartial)],
      ['Longest wait', ageOf(oldest, isPartial)],
      ['Delayed', total((it) => it.delayed_messages)],
      ['Expired unread', total((it) => it.expired_unread)],
    ]),
    charts(points, now('cluster')),
    card(
      'Cluster',
      view.replica_groups.map((group) => picture(group, view.controller_leader !== undefined)),
      controllers(view),
    ),
  ];
}

/** @param {Tone} tone @param {string} text @param {Child} next */
const concern = (tone, text, next = null) => el('li', tone, el('span', {}, text), next);

/** @param {Element[]} concerns */
const worstFirst = (concerns) =>
  concerns.sort((a, b) => Number(b.matches('.bad')) - Number(a.matches('.bad')));

/** @param {Difference} flag */
const flagOf = ({ broker, text = 'unknown', is_default }) =>
  `${text}${is_default ? ' (the default)' : ''} on ${broker}`;

/** @param {LostMessage} lost */
function lossOf({ topic, queue, offset, due_at_ms }) {
  if (topic === undefined && due_at_ms === undefined) return 'records, and any messages in them';
  topic ??= 'an unknown topic';
  if (queue !== undefined) return `the message of ${topic} at queue ${queue}, offset ${offset}`;
  return `a ${due_at_ms === undefined ? 'half' : 'delayed'} message of ${topic}`;
}

/** @param {ClusterView} view */
function* lossConcerns(view) {
  for (const { name, lost_messages } of view.replica_groups)
    for (const lost of lost_messages.filter((it) => Date.now() - it.lost_at_ms < LOSS_NEWS_MS))
      yield concern('bad', `Damage to the log of ${name} has taken ${lossOf(lost)}.`);
}

/** @param {ClusterView} view */
function* nodeConcerns(view) {
  const isKnown = view.controller_leader !== undefined;
  if (!isKnown)
    yield concern('bad', 'The controllers do not answer: no master can be elected until they do.');
  for (const { id } of view.controllers.filter((it) => isKnown && !it.live))
    yield concern('warn', `Controller ${id} is down.`);
  for (const { member, replica_group, reason, next_step } of view.waiting_brokers)
    yield concern(
      'bad',
      `Broker ${member.broker} of ${replica_group} waits, since ${reason}. ${sentence(next_step)}`,
    );
  for (const group of view.replica_groups) {
    if (group.trouble)
      yield concern(
        'bad',
        `Replica group ${group.name} takes no sends. ${sentence(group.trouble)}`,
        link('Elections', 'elections'),
      );
    for (const { name, text, differing } of group.settings.filter((it) => it.differing.length > 0))
      yield concern(
        'warn',
        `In ${group.name}, --${name} is ${text}, but ${differing.map(flagOf).join(', ')}. ` +
          'Start every broker with the same value.',
      );
    for (const broker of group.brokers) {
      const [role, tone] = roleOf(broker, group, isKnown);
      const faults = [tone === 'warn' || tone === 'bad' ? role : [], faultsOf(broker)].flat();
      if (faults.length > 0)
        yield concern(
          tone === 'bad' ? 'bad' : 'warn',
          `Broker ${broker.member.broker}: ${faults.join(', ').toLowerCase()}.`,
        );
    }
  }
}

/** One for each group and cause. @param {ClusterView} view */
function* refusalConcerns({ refused_clients }) {
  const distinct = new Map(refused_clients.map((it) => [`${it.group} ${it.cause}`, it]));
  for (const { group, cause } of distinct.values())
    yield concern(
      'bad',
      `A client${group && ` of ${group}`} is refused. ${sentence(cause)}`,
      link('See which', 'clients'),
    );
}

/** One for each problem, with all the nodes that have it. @param {ClusterView} view */
function* securityConcerns(view) {
  const brokers = view.replica_groups.flatMap((group) => group.brokers);
  const nodes = [
    ...view.controllers.map((it) => ({ name: `controller ${it.id}`, files: it.security_files })),
    ...brokers.map((it) => ({ name: it.member.broker, files: it.security_files })),
  ];
  const problems = new Set(nodes.flatMap(({ files }) => files.map((it) => it.problem)));
  problems.delete('');
  for (const problem of problems) {
    const affected = nodes.filter(({ files }) => files.some((it) => it.problem === problem));
    yield concern('warn', `On ${affected.map((it) => it.name).join(', ')}: ${problem}.`);
  }
}

/** @param {ClusterView} view @param {Measurements} measured */
function* deliveryConcerns(view, measured) {
  /** @param {number | undefined} since */
  const isLong = (since) => since !== undefined && Date.now() - since > PATIENCE_MS;
  for (const it of byUrgency(measured.subscriptions)) {
    const { group, topic, parked_keys, oldest_stored_at_ms: since = 0 } = it;
    const has = `${group} has${it.partial ? ' at least' : ''}`;
    if (parked_keys > 0) {
      yield concern(
        'bad',
        `${has} ${count(parked_keys, 'parked key')} in ${topic}.`,
        link('Release or skip', 'parked', { group, topic }),
      );
    } else if (it.stalled_queues > 0) {
      yield concern(
        'bad',
        `${has} ${count(it.stalled_queues, 'stalled queue')} in ${topic}, for up to ${span(it.longest_stall_ms ?? 0)}.`,
        link('See why', 'groups', { name: group }),
      );
    } else if (since > 0 && isLong(since)) {
      const why = it.member_count === 0 && !it.partial ? ', and has no consumer' : '';
      yield concern(
        'warn',
        `${group} is${it.partial ? ' at least' : ''} ${count(lagOf(it), 'message')} and ${age(since)} behind in ${topic}${why}.`,
        link('See why', 'groups', { name: group }),
      );
    }
  }
  for (const [group, letters] of deadLetterCounts(measured)) {
    yield concern(
      'warn',
      `${group} has${measured.missing.length > 0 ? ' at least' : ''} ${count(letters, 'dead letter')}.`,
      link('Redrive or purge', 'dead-letters', { group }),
    );
  }
  const summaries = view.replica_groups.flatMap((it) => it.summary ?? []);
  const exhausted = sum(summaries, (it) => it.exhausted_transactions);
  if (exhausted > 0)
    yield concern(
      'warn',
      `${count(exhausted, 'transaction')} ran out of checks.`,
      link('Decide', 'transactions'),
    );
  const since = summaries.map((it) => it.oldest_undecided_at_ms).find(isLong);
  if (since)
    yield concern(
      'warn',
      `A transaction has been undecided for ${age(since)}.`,
      link('Decide', 'transactions'),
    );
}

/**
 * @param {BrokerInfo} broker @param {ReplicaGroup} group
 * @param {boolean} isKnown Only the controllers know who is alive.
 * @returns {[string, Tone]}
 */
function roleOf({ member: { broker: id }, live, observer, condition }, group, isKnown) {
  if (isKnown && !live && !condition) return ['Down', 'bad'];
  if (group.master?.broker === id) return ['Master', 'info'];
  if (group.summary && !condition) return ['Silent', 'warn'];
  if (observer) return ['Observer', 'plain'];
  return group.sync_set.some((it) => it.broker === id)
    ? ['In sync', 'good']
    : ['Out of sync', 'warn'];
}

/** @param {BrokerInfo} broker */
const faultsOf = ({ damaged, suspect, condition }) =>
  Object.entries({
    'Disk full': condition?.disk_full,
    'Disk slow': condition?.disk_slow,
    'Corrupt batches': condition?.corrupt_batches,
    'State differed': condition?.state_mismatches,
    'Wrong clock': Math.abs(condition?.clock_ahead_ms ?? 0) >= 2000,
    Damaged: damaged,
    'Unclean stop': suspect,
  }).flatMap(([fault, isPresent]) => (isPresent ? [fault] : []));

/** @param {VersionRange | undefined} range */
function versionsOf(range) {
  if (!range) return 'version unknown';
  const { oldest, newest } = range;
  return oldest === newest ? `version ${oldest}` : `versions ${oldest}–${newest}`;
}

/** @param {ClusterView} view */
const controllers = ({ controllers, controller_leader: leader }) => [
  muted('Controllers'),
  controllers.map(({ id, address, live, votes, versions }) => {
    /** @type {[string, Tone]} */
    const [role, tone] =
      leader === undefined
        ? ['unknown', 'plain']
        : id === leader
          ? ['leader', 'info']
          : !live
            ? ['down', 'bad']
            : votes
              ? ['follower', 'good']
              : ['learner', 'warn'];
    const text = `#${id} ${role} · ${versionsOf(versions)}`;
    return Object.assign(badge(text, tone), { title: address });
  }),
];

/** @param {ReplicaGroup} group @param {boolean} isKnown */
function picture(group, isKnown) {
  /** @param {BrokerInfo} broker */
  const node = (broker) => {
    const [role, tone] = roleOf(broker, group, isKnown);
    const faults = faultsOf(broker).map((fault) => badge(fault, 'bad'));
    return el(
      'div',
      `node ${tone}`,
      el('div', {}, el('strong', {}, broker.member.broker), muted(broker.client_address)),
      el('div', 'words', badge(role, tone), faults, muted(versionsOf(broker.versions))),
    );
  };
  /** @param {BrokerInfo} broker */
  const follower = (broker) => {
    const lag = broker.condition?.lag_bytes;
    return el(
      'li',
      lag === undefined ? 'cut' : '',
      el(
        'span',
        'wire',
        el(
          'span',
          {},
          lag === undefined ? 'no link' : lag === 0 ? 'no lag' : `${size(lag)} behind`,
        ),
      ),
      node(broker),
    );
  };
  const master = group.brokers.find((it) => it.member.broker === group.master?.broker);
  /** @param {string} name */
  const inForce = (name) => group.settings.find((it) => it.name === name)?.text ?? 'unknown';
  const settings = group.settings.map(({ name }) => `--${name} ${inForce(name)}`);
  const followers = group.brokers.filter((it) => it !== master);
  return el(
    'div',
    'replica-group',
    el(
      'div',
      'about',
      el('strong', {}, group.name),
      muted(`Epoch ${group.epoch}`, group.summary && ` · ${size(group.summary.log_bytes)}`),
      muted(`${group.sync_set.length} in sync, ${group.min_in_sync} needed`),
      Object.assign(muted(`Retention: ${inForce('retention')}`), { title: settings.join('\n') }),
      muted(`Size: ${inForce('retention-size')}`),
    ),
    master ? node(master) : el('div', 'node bad', el('strong', {}, 'No master')),
    followers.length > 0 && el('ul', 'followers', followers.map(follower)),
  );
}

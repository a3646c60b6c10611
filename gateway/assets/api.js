// The broker that served this page.

export const DEAD_LETTER_PREFIX = '%DLQ%';

export class LoginNeeded extends Error {}

/** @param {string} route @param {object} body */
export async function post(route, body = {}) {
  const response = await fetch(`api/${route}`, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  }).catch(() => {
    throw new Error('this broker does not answer; open the console on another');
  });
  if (response.ok) return response.json();
  const reason = await response.text();
  throw response.status === 401 ? new LoginNeeded(reason) : new Error(reason);
}

/**
 * @template {keyof Replies} Name
 * @param {Name} name @param {object} request
 * @returns {Promise<Replies[Name]>}
 */
export function call(name, request = {}) {
  return post('call', { [name]: request });
}

/** Makes a repeat of a change harmless, should its first reply be lost. */
export const requestId = () => 1 + Math.floor(Math.random() * 2 ** 52);

/** A subject's points, and a look-up of any other's newest figures. @param {Subject} subject */
export async function history(subject = { of: 'cluster' }) {
  /** @type {{points: Point[], latest: [Subject, Figures][] | null}} */
  const { points, latest } = await post('history', subject);
  const byName = new Map(
    latest?.map(([{ of, name }, figures]) => [`${of} ${name ?? ''}`, figures]),
  );
  const idle = latest ? 0 : NaN;
  /** @param {Subject['of']} of */
  const now = (of, name = '') =>
    byName.get(`${of} ${name}`) ?? { sent: idle, delivered: idle, lag: idle };
  return { points, now };
}

/** Each group that has dead letters, and how many. @param {Measurements} measured */
export function deadLetterCounts({ topics }) {
  const held = topics.filter((it) => it.topic.startsWith(DEAD_LETTER_PREFIX) && it.retained > 0);
  return new Map(held.map((it) => [it.topic.slice(DEAD_LETTER_PREFIX.length), it.retained]));
}

// The broker that served this page.

export const DEAD_LETTER_PREFIX = '%DLQ%';

export class LoginNeeded extends Error {}
/** The request may or may not have reached the broker. */
export class NoAnswer extends Error {}
/** A master or the controllers did not answer the broker. */
export class Unavailable extends Error {}
export class NotFound extends Error {}
/** The request named something that is no longer as the page shows it. */
export class Changed extends Error {}

/** @type {Record<number, new (reason: string) => Error>} */
const REFUSALS = { 401: LoginNeeded, 404: NotFound, 409: Changed, 503: Unavailable };

/** @param {string} route @param {object} body */
export async function post(route, body = {}) {
  const noAnswer = () => Promise.reject(new NoAnswer('the broker does not answer'));
  const response = await fetch(`api/${route}`, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  }).catch(noAnswer);
  const text = await response.text().catch(noAnswer);
  if (response.ok) return JSON.parse(text);
  // These are a proxy's.
  if (response.status === 502 || response.status === 504) return noAnswer();
  throw new (REFUSALS[response.status] ?? Error)(text);
}

/**
 * @template {keyof Replies} Name
 * @param {Name} name @param {object} request
 * @returns {Promise<Replies[Name]>}
 */
export function call(name, request = {}) {
  return post('call', { [name]: request });
}

/**
 * For `catch`, where a page is of use without the reply.
 * @template T @param {T} fallback @returns {(error: unknown) => T}
 */
export const ifUnavailable = (fallback) => (error) => {
  if (error instanceof Unavailable) return fallback;
  throw error;
};

/** What the masters know of every topic and group. @returns {Promise<Measurements>} */
export function measure() {
  const nothing = { topics: [], subscriptions: [], groups_without_progress: [] };
  return call('measure').catch(ifUnavailable({ ...nothing, missing: ['any master'] }));
}

/** Makes a repeat of a change harmless, should its first reply be lost. */
export const requestId = () => 1 + Math.floor(Math.random() * 2 ** 52);

/** A subject's points, and a look-up of any other's newest figures. @param {Subject} subject */
export async function history(subject = { of: 'cluster' }) {
  /** @type {{points: Point[], latest: [Subject, Figures][], is_complete: boolean}} */
  const { points, latest, is_complete } = await post('history', subject);
  const byName = new Map(latest.map(([{ of, name }, figures]) => [`${of} ${name ?? ''}`, figures]));
  const idle = is_complete ? 0 : NaN;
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

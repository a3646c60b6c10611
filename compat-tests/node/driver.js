// Drives the official Node.js client. The protocol is in ../README.md.

import { Buffer } from 'node:buffer';
import process from 'node:process';
import { createInterface } from 'node:readline';

import rocketmq from 'rocketmq-client-nodejs';
import schema from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js';

/**
 * @typedef {object} Message
 * @property {string} topic
 * @property {string} body
 * @property {string | null} [tag]
 * @property {string[]} keys
 * @property {Record<string, string>} properties
 * @property {string | null} [message_group]
 * @property {number | null} [deliver_at_ms]
 */

/**
 * @typedef {object} Request Has the fields of every operation.
 * @property {number} id
 * @property {string} op
 * @property {number} client
 * @property {string} endpoints
 * @property {string} access_key
 * @property {string} secret
 * @property {string} namespace
 * @property {string} topic
 * @property {string} group
 * @property {string} filter
 * @property {'tag' | 'sql'} filter_type
 * @property {number} wait_s
 * @property {Message} message
 * @property {boolean} transactional
 * @property {number} transaction
 * @property {string} recall_handle
 * @property {number} max
 * @property {number} invisible_s
 * @property {number} delivery
 * @property {number} call
 * @property {string} answer
 */

/** @type {Record<string, schema.TransactionResolution>} */
const RESOLUTIONS = {
  commit: schema.TransactionResolution.COMMIT,
  rollback: schema.TransactionResolution.ROLLBACK,
  unknown: schema.TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED,
};

/** @type {Map<number, rocketmq.Producer | rocketmq.SimpleConsumer | rocketmq.PushConsumer>} */
const clients = new Map();
/** @type {rocketmq.MessageView[]} */
const deliveries = [];
/** @type {ReturnType<rocketmq.Producer['beginTransaction']>[]} */
const transactions = [];
/** @type {((answer: string) => void)[]} */
const calls = [];

/** @type {Record<string, (request: Request) => Promise<object | void>>} */
const operations = {
  producer(request) {
    /** @param {rocketmq.MessageView} view */
    const check = async (view) => RESOLUTIONS[await call(request.client, view)];
    const options = { ...connection(request), topic: request.topic, checker: { check } };
    return start(request, new rocketmq.Producer(options));
  },

  simple_consumer(request) {
    const options = { ...subscription(request), awaitDuration: request.wait_s * 1000 };
    return start(request, new rocketmq.SimpleConsumer(options));
  },

  push_consumer(request) {
    const { SUCCESS, FAILURE } = rocketmq.ConsumeResult;
    /** @param {rocketmq.MessageView} view */
    const consume = async (view) =>
      (await call(request.client, view)) === 'success' ? SUCCESS : FAILURE;
    const options = { ...subscription(request), messageListener: { consume } };
    return start(request, new rocketmq.PushConsumer(options));
  },

  async close(request) {
    await clients.get(request.client)?.shutdown();
  },

  async send(request) {
    const transaction = request.transactional ? producer(request).beginTransaction() : undefined;
    const receipt = await producer(request).send(toClient(request.message), transaction);
    return {
      id: receipt.messageId,
      recall_handle: receipt.recallHandle || undefined,
      transaction: transaction && transactions.push(transaction) - 1,
    };
  },

  commit: (request) => transactions[request.transaction].commit(),

  rollback: (request) => transactions[request.transaction].rollback(),

  async recall(request) {
    const receipt = await producer(request).recallMessage(request.topic, request.recall_handle);
    return { id: receipt.messageId };
  },

  async receive(request) {
    const views = await consumer(request).receive(request.max, request.invisible_s * 1000);
    return { deliveries: views.map(delivery) };
  },

  ack: (request) => consumer(request).ack(deliveries[request.delivery]),

  async change_invisible(request) {
    const view = deliveries[request.delivery];
    await consumer(request).changeInvisibleDuration(view, request.invisible_s * 1000);
  },

  async answer(request) {
    calls[request.call](request.answer);
  },
};

/** @param {Request} request */
function producer(request) {
  return /** @type {rocketmq.Producer} */ (clients.get(request.client));
}

/** @param {Request} request */
function consumer(request) {
  return /** @type {rocketmq.SimpleConsumer} */ (clients.get(request.client));
}

/**
 * @param {Request} request
 * @param {rocketmq.Producer | rocketmq.SimpleConsumer | rocketmq.PushConsumer} client
 */
async function start(request, client) {
  clients.set(request.client, client);
  await client.startup();
}

/** @param {Request} request */
function connection(request) {
  // Given several addresses, the client would join them and look the result up in DNS.
  const endpoints = request.endpoints.split(';')[0];
  const sslEnabled = 'GIMBAL_TEST_TLS' in process.env;
  const options = { endpoints, namespace: request.namespace, sslEnabled };
  const sessionCredentials = { accessKey: request.access_key, accessSecret: request.secret };
  return request.access_key ? { ...options, sessionCredentials } : options;
}

/** @param {Request} request */
function subscription(request) {
  const type = request.filter_type === 'sql' ? schema.FilterType.SQL : schema.FilterType.TAG;
  const filter = new rocketmq.FilterExpression(request.filter, type);
  const subscriptions = new Map([[request.topic, filter]]);
  return { ...connection(request), consumerGroup: request.group, subscriptions };
}

/**
 * Shows the message to the test, and waits for its answer.
 * @param {number} client
 * @param {rocketmq.MessageView} view
 * @returns {Promise<string>}
 */
function call(client, view) {
  return new Promise((answer) => {
    write({ call: calls.push(answer) - 1, client, delivery: delivery(view) });
  });
}

/**
 * @param {Message} message
 * @returns {rocketmq.MessageOptions}
 */
function toClient(message) {
  return {
    topic: message.topic,
    body: Buffer.from(message.body, 'hex'),
    tag: message.tag ?? undefined,
    keys: message.keys,
    properties: new Map(Object.entries(message.properties)),
    messageGroup: message.message_group ?? undefined,
    deliveryTimestamp: message.deliver_at_ms == null ? undefined : new Date(message.deliver_at_ms),
  };
}

/** @param {rocketmq.MessageView} view */
function delivery(view) {
  return {
    index: deliveries.push(view) - 1,
    id: view.messageId,
    attempt: view.deliveryAttempt,
    born_at_ms: view.bornTimestamp?.getTime(),
    born_host: view.bornHost,
    corrupted: Boolean(view.corrupted),
    message: {
      topic: view.topic,
      body: view.body.toString('hex'),
      tag: view.tag || null,
      keys: view.keys,
      properties: Object.fromEntries(view.properties),
      message_group: view.messageGroup || null,
      deliver_at_ms: view.deliveryTimestamp?.getTime(),
    },
  };
}

/** @param {Request} request */
async function perform(request) {
  if (!Object.hasOwn(operations, request.op)) {
    return { Err: { code: null, text: `unsupported: ${request.op}` } };
  }
  try {
    return { Ok: (await operations[request.op](request)) ?? {} };
  } catch (error) {
    return { Err: { code: codeOf(error), text: String(error) } };
  }
}

/** @param {unknown} error */
function codeOf(error) {
  if (error instanceof rocketmq.ClientException) return error.code;
  // A refused recall is a plain Error, with the code in its text.
  const found = /\(code: (\d{5})\)$/.exec(String(error));
  return found && Number(found[1]);
}

/** @param {object} line */
function write(line) {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {Request} */
  const request = JSON.parse(line);
  void perform(request).then((reply) => write({ id: request.id, reply }));
}
// The client's timers would keep the process alive.
process.exit(0);

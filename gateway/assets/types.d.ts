// What the console reads of the replies in proto/schema/gimbal/v1. For the type checker only.

type Child = Node | string | false | null | undefined | Child[];
type Tone = 'good' | 'warn' | 'bad' | 'info' | 'plain';
type Page = (params: URLSearchParams) => Promise<Child>;

interface Message {
  id: string;
  body: { text: string; is_hex: boolean; is_cut: boolean; stored_bytes: number };
  tag: string;
  keys: string[];
  properties: [string, string][];
  message_group: string;
  born_at_ms: number;
  born_host: string;
  trace_context: string;
}

interface VersionRange {
  oldest: number;
  newest: number;
}

interface SecurityFile {
  setting: string;
  problem: string;
}

interface BrokerInfo {
  member: { broker: string };
  client_address: string;
  suspect: boolean;
  damaged: boolean;
  live: boolean;
  observer: boolean;
  versions?: VersionRange;
  security_files: SecurityFile[];
  condition?: {
    lag_bytes: number;
    disk_full: boolean;
    disk_slow: boolean;
    corrupt_batches: number;
    state_mismatches: number;
    clock_ahead_ms?: number;
  };
}

interface Summary {
  delayed_messages: number;
  undecided_transactions: number;
  exhausted_transactions: number;
  oldest_undecided_at_ms?: number;
  expired_unread: number;
  log_bytes: number;
}

interface Difference {
  broker: string;
  text?: string;
  is_default: boolean;
}

interface LostMessage {
  topic?: string;
  queue?: number;
  offset?: number | string;
  due_at_ms?: number;
  lost_at_ms: number;
}

interface ReplicaGroup {
  lost_messages: LostMessage[];
  name: string;
  epoch: number;
  master?: { broker: string };
  sync_set: { broker: string }[];
  min_in_sync: number;
  settings: { name: string; text?: string; differing: Difference[] }[];
  brokers: BrokerInfo[];
  summary?: Summary;
  trouble: string;
}

interface Topic {
  name: string;
  queues: number;
  acks: string;
  flush: string;
  replica_groups: string[];
}

interface ConsumerGroup {
  name: string;
  max_attempts: number;
  retry_delays_ms: number[];
  on_exhausted: string;
}

interface ClusterView {
  controller_leader?: number;
  format_version?: number;
  controllers: {
    id: number;
    address: string;
    votes: boolean;
    live: boolean;
    versions?: VersionRange;
    security_files: SecurityFile[];
  }[];
  replica_groups: ReplicaGroup[];
  topics: Topic[];
  topics_left_out?: number;
  waiting_brokers: {
    member: { broker: string };
    replica_group: string;
    reason: string;
    next_step: string;
  }[];
  elections: {
    replica_group: string;
    epoch: number;
    master: string;
    at_ms: number;
    reason: string;
  }[];
}

interface Subscription {
  topic: string;
  group: string;
  backlog: number;
  in_flight: number;
  retrying: number;
  set_aside: number;
  parked_keys: number;
  member_count: number;
  members: { client_id: string; filter?: { tags?: string; sql?: string }; shared: boolean }[];
  oldest_stored_at_ms?: number;
  cause: string;
  expired_unread: number;
}

interface TopicTraffic {
  topic: string;
  messages: number;
  retained: number;
  transactions: number;
}

interface Measurements {
  topics: TopicTraffic[];
  subscriptions: Subscription[];
  missing: string[];
}

interface Exhaustion {
  reason: string;
  at_ms: number;
}

interface Origin {
  topic: string;
  attempts: number;
  exhaustion?: Exhaustion;
}

interface Transaction {
  transaction_id: string;
  message: Message;
  stored_at_ms: number;
  checks: number;
  exhausted: boolean;
}

interface Standing {
  group: string;
  stage: string;
  attempts: number;
  ahead: number;
  until_ms?: number;
  client_id: string;
  exhaustion?: Exhaustion;
  dead_letter_offset: number;
}

interface FoundMessage {
  topic: string;
  message: Message;
  queued?: {
    queue: number;
    offset: number;
    stored_at_ms: number;
    origin?: Origin;
    standings: Standing[];
  };
  delayed_until_ms?: number;
  undecided?: Transaction;
  recalled?: object;
}

interface ClientInfo {
  client_id: string;
  broker: string;
  address: string;
  language: string;
  version: string;
  access_key: string;
  tls: boolean;
  connected_at_ms: number;
  topics: string[];
  groups: string[];
}

interface ResetOutcome {
  lag_before: number;
  lag_after: number;
  parked_keys: number;
  moves: { queue: number; from: number; to: number; end: number }[];
}

/** Each call's reply. */
interface Replies {
  status: ClusterView;
  measure: Measurements;
  list_groups: { groups: ConsumerGroup[] };
  describe_group: {
    group: ConsumerGroup;
    subscriptions: Subscription[];
    dead_letters: number;
    missing: string[];
  };
  describe_topic: {
    topic: Topic;
    traffic?: TopicTraffic;
    queues: { replica_group: string; queue: number; start: number; end: number }[];
    oldest_stored_at_ms?: number;
    missing: string[];
  };
  list_hot_keys: { keys: { key: string; messages: number }[]; messages: number };
  list_keys: {
    keys: {
      message: Message;
      attempts: number;
      backlog: number;
      parked?: Exhaustion;
      version: number | string;
    }[];
    total: number;
  };
  list_dead_letters: {
    letters: { offset: number; message: Message; origin?: Origin }[];
    next_offset?: number;
    end_offset: number;
  };
  list_transactions: { transactions: Transaction[] };
  list_clients: { clients: ClientInfo[]; missing: string[] };
  find: { messages: FoundMessage[]; missing: string[]; cut: boolean };
  reset: ResetOutcome;
  remove_dead_letters: { count: number };
  unpark: object;
  end_transaction: object;
  check_again: object;
  delete_topic: object;
  delete_group: object;
}

interface Figures {
  sent: number;
  delivered: number;
  lag: number;
}

type Point = Figures & { at_ms: number };
type Subject = { of: 'cluster' | 'topic' | 'group'; name?: string };

interface Session {
  broker: string;
  /** Null where authentication is off. */
  access_key: string | null;
}

// What the console reads of the replies in proto/schema/gimbal/v1. For the type checker only.

type Child = Node | string | false | null | undefined | Child[];
type Tone = 'good' | 'warn' | 'bad' | 'info' | 'plain';
type Verdict = { state: [string, Tone]; why: Child; next?: Child };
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
  created: number;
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

interface RefusedClient {
  group: string;
  topic: string;
  client_id: string;
  host: string;
  cause: string;
  last_at_ms: number;
}

interface ClusterView {
  refused_clients: RefusedClient[];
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
  partial: boolean;
  queues: QueueProgress[];
  stalled_queues: number;
  longest_stall_ms?: number;
}

/** Names a state that was shown. One that JavaScript would round is a string. */
type Version = number | string;

interface QueueProgress {
  queue: number;
  offset: number;
  end: number;
  owner: string;
  lock?: { client_id: string; ends_in_ms: number; is_member: boolean };
  rate?: number;
  stalled_ms: number;
  head?: number;
  cause: string;
  version: Version;
}

interface ParkedKey {
  message: Message;
  attempts: number;
  backlog: number;
  parked?: Exhaustion;
  version: Version;
}

interface DeadLetterName {
  offset: number;
  version: Version;
}

interface TopicTraffic {
  topic: string;
  messages: number;
  retained: number;
  transactions: number;
  partial: boolean;
}

interface Measurements {
  groups_without_progress: { group: string; member_count: number; broadcasts: boolean }[];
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
  dead_letter_version: Version;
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
    dead_letter_version: Version;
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
  counts: { replayed: number; dropped: number; to_read: number; exact: boolean; filters: string };
  parked_keys: number;
  moves: { queue: number; from: number; to: number; end: number }[];
}

/** Each call's reply. */
interface Replies {
  status: ClusterView;
  measure: Measurements;
  describe_group: {
    group: ConsumerGroup;
    is_ordered_by_queue: boolean;
    created: Version;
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
    keys: ParkedKey[];
    total: number;
    missing: string[];
  };
  list_dead_letters: {
    letters: (DeadLetterName & { message: Message; origin?: Origin })[];
    next_offset?: number;
    end_offset: number;
    missing: string[];
  };
  list_transactions: { transactions: Transaction[]; missing: string[] };
  list_clients: { clients: ClientInfo[]; missing: string[] };
  find: { messages: FoundMessage[]; missing: string[]; cut: boolean; older: string; newer: string };
  reset: ResetOutcome;
  remove_dead_letters: { count: number; gone: number; without_topic: number };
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

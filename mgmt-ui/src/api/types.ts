// The API's answers, as far as the console reads them.
import type { Integer, Table } from "../json";

export interface Trend {
  rate: number;
  /** Newest first. */
  samples?: { sample: number; timestamp: number }[];
}

/** Each name has a value, and beside it a trend. */
export type Figures<Name extends string> = Partial<
  Record<Name, number> & Record<`${Name}_details`, Trend>
>;

export type Lengths = Figures<"messages" | "messages_ready" | "messages_unacknowledged">;
export type DataFlow = Figures<"recv_oct" | "send_oct">;
export type MessageStats = Figures<
  | "publish"
  | "publish_in"
  | "publish_out"
  | "confirm"
  | "deliver_get"
  | "redeliver"
  | "ack"
  | "drop_unroutable"
  | "return_unroutable"
>;
export type Churn = Figures<
  `${"connection" | "channel"}_${"created" | "closed"}` | `queue_${"created" | "deleted"}`
>;

export interface Paged<T> {
  items: T[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
}

/** How many there are, and the first few. */
export interface Sample<T> {
  count: number;
  items: T[];
}

export interface InVhost {
  vhost: string;
  name: string;
}

export interface Overview {
  cluster_name: string;
  product_version: string;
  object_totals: Record<"queues" | "exchanges" | "consumers" | "connections" | "channels", number>;
  queue_totals: Lengths;
  message_stats: MessageStats;
  listeners?: { node: string; protocol: string; ip_address: string; port: number; tls: boolean }[];
}

export interface Queue extends InVhost, Lengths {
  type: "classic" | "quorum" | "stream";
  state: "running" | "down";
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  paused: boolean;
  arguments: Table;
  skipped_policies?: { name: string; operator: boolean; reason: string }[];
  policy?: string | null;
  operator_policy?: string | null;
  effective_policy_definition: Table;
  node: string;
  members?: string[];
  online?: string[];
  owner_pid_details?: { name: string };
  consumers?: number;
  memory?: number;
  message_bytes?: number;
  message_bytes_ready?: number;
  messages_persistent?: number;
  messages_dlx?: number;
  messages_delayed?: number;
  message_bytes_delayed?: number;
  messages_dropped_by_reason?: Record<string, number>;
  idle_since?: string;
  message_stats?: MessageStats;
  consumer_details?: Consumer[];
}

export interface Candidate {
  value: unknown;
  source: "argument" | "policy" | "operator_policy" | "default";
  policy: string | null;
}

export interface EffectiveSetting extends Candidate {
  name: string;
  overridden: Candidate[];
  /** The setting names an exchange that does not exist. */
  missing?: boolean;
}

export interface Exchange extends InVhost {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string;
  messages_delayed?: number;
  messages_dropped_by_reason?: Record<string, number>;
  message_stats?: MessageStats;
}

export type PlaceKind = "queue" | "exchange";

export interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: PlaceKind;
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

export interface Message {
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: Table & { headers?: Table };
  payload: string;
  payload_bytes: number;
  payload_encoding: "string" | "base64";
}

export interface BrowsedMessage extends Message {
  id: string;
  state: "ready" | "unacked" | "delayed" | "dead-lettered";
  enqueued_at: number;
}

export interface Connection extends InVhost, DataFlow {
  user_provided_name?: string;
  user: string;
  node: string;
  state: string;
  channels: number;
  protocol: string;
  auth_mechanism: string;
  connected_at: number;
  timeout: number;
  frame_max: number;
  channel_max: number;
  send_pend: number;
  client_properties: Table;
  ssl: boolean;
  ssl_protocol: string | null;
  ssl_cipher: string | null;
  peer_cert_subject: string | null;
  peer_cert_issuer: string | null;
  peer_cert_validity: string | null;
}

export interface Channel extends InVhost {
  user: string;
  node: string;
  state: string;
  connection_details: { name: string };
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  global_prefetch_count: number;
  consumer_count: number;
  messages_unacknowledged: number;
  messages_held: number;
  messages_unconfirmed: number;
  messages_uncommitted: number;
  acks_uncommitted: number;
  message_stats?: MessageStats;
  consumer_details?: Consumer[];
}

export interface Consumer {
  consumer_tag: string;
  activity_status: "up" | "single_active" | "waiting";
  ack_required: boolean;
  exclusive: boolean;
  prefetch_count: number;
  arguments: Table;
  queue: InVhost;
  channel_details: { name: string; user: string };
}

export interface BrokerNode extends Churn, Figures<"mem_used" | "disk_free" | "fd_used"> {
  name: string;
  running: boolean;
  being_drained: boolean;
  uptime: number;
  os_pid: string;
  processors: number;
  db_dir?: string;
  mem_limit: number;
  mem_alarm: boolean;
  disk_free_limit: number;
  disk_free_alarm: boolean;
  fd_total: number;
}

export interface Member {
  name: string;
  address: string | null;
  state: string;
  problem: string | null;
  leaders: number;
  replicas: number;
}

export interface Group {
  name: string;
  term: number;
  tolerates_losses: number;
  replicas: { node: string; role: string; is_reachable: boolean; lag: number | null }[];
}

export interface Cluster {
  node: string;
  id: string | null;
  replicas: number;
  tolerates_losses: number | null;
  is_balanced: boolean;
  problems: string[];
  nodes: Member[];
  groups: Group[];
  copies: {
    group: string;
    from: string;
    to: string;
    sent_bytes: number;
    estimated_bytes: number;
  }[];
}

export interface User {
  name: string;
  tags: string[];
  password_hash?: string;
}

export interface Vhost extends Lengths, DataFlow {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: string;
  protected_from_deletion: boolean;
  message_stats?: MessageStats;
}

/** A topic permission has `exchange` where the other kind has `configure`. */
export interface Permission {
  user: string;
  vhost: string;
  configure?: string;
  exchange?: string;
  write: string;
  read: string;
}

export interface Policy extends InVhost {
  pattern: string;
  "apply-to": string;
  priority: Integer;
  definition: Table;
}

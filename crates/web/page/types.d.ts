// What the API gives. Times are seconds since 1970.

type Child = Node | string | number | false | null | undefined | Child[];
type Counts = Record<string, number>;
type Topic = 'jobs' | 'nodes' | 'outline' | 'plan' | 'rights';
type Status = Record<Topic, number> & { is_reachable: boolean };

interface Me {
  cluster: string;
  user: string;
  is_operator: boolean;
  is_administrator: boolean;
  coordinates: string[];
  sees_every_job: boolean;
  partitions: string[];
  ended_job_seconds: number;
  /** A portal has an origin for apps, and `muster web` a port. */
  setting: { app_url?: string; app_port?: number };
}

/** What a screen is given. The signal is aborted when the reader leaves it. */
interface Visit {
  me: Me;
  subject: string;
  signal: AbortSignal;
}

interface Job {
  id: string;
  number: number;
  family: number;
  name: string;
  user: string;
  account: string | null;
  partition: string;
  state: string;
  reason: string | null;
  nodes: string;
  node_count: number;
  cpus: number;
  gpus: number;
  memory_mb: number;
  submitted: number;
  started: number | null;
  ended: number | null;
  elapsed: number;
  time_limit: number | null;
  is_held: boolean;
  awaits_approval: boolean;
  attempt: number;
  array_size: number | null;
}

/** A job, or a whole array. */
interface Line extends Job {
  counts: Counts;
  version: number;
}

interface Details {
  job: Job;
  is_batch: boolean;
  may_be_requeued: boolean;
  comment: string | null;
  earlier_attempts: Job[];
  facts: [string, string][] | null;
  usage: { name: string; told: string; values: number[]; asked: number | null }[] | null;
  logs: string[];
}

interface Why {
  summary: string;
  evidence: string[];
  cause: string | null;
  fix: string | null;
  options: string[];
  groups: { tasks: string; count: number; example: string; summary: string; fix: string | null; shared: string[] }[];
}

interface Tasks {
  counts: Counts;
  per_cell: number;
  cells: { first: number; last: number; example: number; counts: Counts }[];
}

interface ClusterNode {
  name: string;
  state: string;
  condition: string;
  reason: string | null;
  cpus: number;
  used_cpus: number;
  memory_mb: number;
  used_memory_mb: number;
  gpus: number;
  used_gpus: number;
  features: string[];
}

interface Outline {
  partitions: { name: string; is_default: boolean; state: string; time_limit: number | null; nodes: string[] }[];
  licences: { name: string; total: number; used: number; free: number }[];
}

interface Totals {
  runs: number;
  failed_runs: number;
  cpu_hours: number;
  idle_cpu_hours: number;
  lost_cpu_hours: number;
  memory_gb_hours: number;
  unused_memory_gb_hours: number;
  gpu_hours: number;
  starts: number;
  wait_hours: number;
  longest_wait_hours: number;
}

interface Period {
  from: number;
  to: number;
  total: Totals;
  accounts: Record<string, Totals>;
  users: Record<string, Totals>;
  names: Record<string, Totals>;
  names_left_out: number;
  stretch_seconds: number;
  timeline: Totals[];
}

/** Its figures are in minutes. */
interface Budget {
  holder: string;
  resource: string;
  budget: number;
  used: number;
  promised: number;
  available: number;
  runs_out: string | null;
  resets: string | null;
}

interface TextPart {
  from: number;
  to: number;
  size: number;
  text: string;
  attempt?: number;
}

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  /** What it is sorted by: a name that the server knows, or a function. */
  by?: string | ((row: Row) => string | number);
  /** `number` is set to the right, `text` may wrap, and `minor` is left out on a phone. */
  kind?: string;
}

// The cluster at a glance: counts, a map of the nodes, the partitions, and what runs and is planned.
import { addressOf, here, param } from '../lib/address.js';
import { get } from '../lib/api.js';
import { cellMap } from '../lib/cells.js';
import { h, patch } from '../lib/dom.js';
import { counted, duration, megabytes, percent } from '../lib/format.js';
import { follow, region } from '../lib/live.js';
import { badge, badges, card, filters, inOrder, meter, nameOf, nodeLink, stat, toneOf } from '../lib/parts.js';
import { compare, table } from '../lib/table.js';
import { timeline } from './timeline.js';

/** So few nodes each get a tile with their figures. */
const MOST_TILES = 24;
const MOST_GROUPS = 40;
const IN_SERVICE = ['idle', 'mixed', 'full'];

/** Gives a function that fetches only what has changed, and returns all the nodes. */
export function nodeSource() {
  let since = 0;
  /** @type {Map<string, ClusterNode>} */
  const all = new Map();
  return async () => {
    const { version, is_whole, nodes } = await get('live/nodes', { since });
    if (is_whole) all.clear();
    for (const node of nodes) all.set(node.name, node);
    since = version;
    return [...all.values()].sort((a, b) => compare(a.name, b.name));
  };
}

/** @param {ClusterNode[]} nodes @param {(node: ClusterNode) => number} amount */
const sum = (nodes, amount) => nodes.reduce((total, node) => total + amount(node), 0);

/** @param {ClusterNode[]} nodes @returns {Counts} */
function conditions(nodes) {
  return Object.fromEntries([...Map.groupBy(nodes, node => node.condition)].map(([name, own]) => [name, own.length]));
}

/** What a node that takes no jobs has is not free. @param {ClusterNode[]} nodes */
function summary(nodes) {
  const working = nodes.filter(node => IN_SERVICE.includes(node.condition));
  /** @param {string} label @param {(node: ClusterNode) => number} all @param {(node: ClusterNode) => number} used @param {(amount: number) => string} show */
  const share = (label, all, used, show = amount => amount.toLocaleString()) => {
    const free = sum(working, all) - sum(working, used);
    return (
      sum(nodes, all) > 0 &&
      stat(label, percent(sum(nodes, used), sum(nodes, all)), `${show(free)} free of ${show(sum(nodes, all))}`)
    );
  };
  return [
    stat('Nodes in service', working.length.toLocaleString(), `of ${nodes.length.toLocaleString()}`),
    share(
      'CPUs in use',
      node => node.cpus,
      node => node.used_cpus,
    ),
    share(
      'GPUs in use',
      node => node.gpus,
      node => node.used_gpus,
    ),
    share(
      'Memory in use',
      node => node.memory_mb,
      node => node.used_memory_mb,
      megabytes,
    ),
  ];
}

/** @param {ClusterNode} node */
function tile(node) {
  return h(
    'a',
    { key: node.name, class: `tile ${toneOf(node.condition)}`, href: addressOf('node', node.name) },
    h('span', { class: 'row' }, h('strong', { class: 'grow' }, node.name), badge(node.condition)),
    meter(node.used_cpus, node.cpus, `${node.used_cpus} / ${node.cpus} CPUs`),
    node.gpus > 0 && meter(node.used_gpus, node.gpus, `${node.used_gpus} / ${node.gpus} GPUs`),
    node.reason && h('span', { class: 'dim' }, node.reason),
  );
}

/** @param {ClusterNode} node */
function cell(node) {
  const use = `${node.used_cpus} / ${node.cpus} CPUs${node.gpus ? `, ${node.used_gpus} / ${node.gpus} GPUs` : ''}`;
  const tip = [`${node.name}: ${nameOf(node.condition)}`, use, node.reason].filter(Boolean).join('\n');
  return { tone: toneOf(node.condition), tip, href: addressOf('node', node.name) };
}

/** @param {ClusterNode[]} nodes @param {Outline} outline @returns {[string, ClusterNode[]][]} */
function grouped(nodes, outline) {
  /** @type {Record<string, (node: ClusterNode) => string>} */
  const ways = {
    '': node => `${node.cpus} CPUs, ${megabytes(node.memory_mb)}${node.gpus ? `, ${counted(node.gpus, 'GPU')}` : ''}`,
    name: node => node.name.replace(/\d+$/, '…'),
    state: node => nameOf(node.condition),
    features: node => node.features.join(', ') || 'No features',
  };
  if (param('group') !== 'partition') return [...Map.groupBy(nodes, ways[param('group')] ?? ways[''])];
  return outline.partitions.map(partition => [partition.name, within(nodes, partition.nodes)]);
}

/** @param {ClusterNode[]} nodes @param {string[]} names */
function within(nodes, names) {
  const set = new Set(names);
  return nodes.filter(node => set.has(node.name));
}

/** @param {ClusterNode[]} nodes @param {Outline} outline */
function map(nodes, outline) {
  const groups = grouped(nodes, outline).filter(([, own]) => own.length);
  if (groups.length > MOST_GROUPS) groups.push(['Others', groups.splice(MOST_GROUPS).flatMap(([, own]) => own)]);
  return groups.map(([name, own]) =>
    h(
      'div',
      { key: name, class: 'group' },
      h('h3', {}, name, h('span', { class: 'dim' }, ` · ${counted(own.length, 'node')}`)),
      nodes.length <= MOST_TILES
        ? h('div', { class: 'tiles' }, own.map(tile))
        : cellMap(name, own.map(cell), nodes.length),
    ),
  );
}

/** Each count is a filter too. @param {ClusterNode[]} nodes */
function counts(nodes) {
  return h(
    'div',
    { class: 'row' },
    inOrder(conditions(nodes)).map(({ state, count }) => {
      const isChosen = param('state') === state;
      const href = addressOf('', '', { ...here().query, state: isChosen ? '' : state, offset: '' });
      return h(
        'a',
        { key: state, class: `chip legend ${toneOf(state)}`, href, 'aria-current': isChosen && 'true' },
        `${count.toLocaleString()} ${nameOf(state).toLowerCase()}`,
      );
    }),
  );
}

/** @type {Column<ClusterNode>[]} */
export const NODE_COLUMNS = [
  { title: 'Node', cell: node => nodeLink(node.name), by: node => node.name },
  { title: 'State', cell: node => badge(node.condition), by: node => node.condition },
  { title: 'CPUs', cell: node => meter(node.used_cpus, node.cpus), by: node => node.used_cpus, kind: 'minor' },
  {
    title: 'Memory',
    cell: node => meter(node.used_memory_mb, node.memory_mb, megabytes(node.memory_mb)),
    by: node => node.used_memory_mb,
    kind: 'minor',
  },
  { title: 'Reason', cell: node => node.reason, by: node => node.reason ?? '', kind: 'text' },
];

/** @param {ClusterNode[]} nodes @param {Outline} outline @param {() => void} refresh */
function partitions(nodes, outline, refresh) {
  const rows = outline.partitions.map(partition => ({ ...partition, own: within(nodes, partition.nodes) }));
  /** @type {Column<typeof rows[0]>[]} */
  const columns = [
    {
      title: 'Partition',
      by: row => row.name,
      cell: row => [
        h('a', { href: addressOf('jobs', '', { partition: row.name }) }, row.name),
        row.is_default && ' (default)',
        row.state !== 'up' && ` (${row.state})`,
      ],
    },
    { title: 'Time limit', cell: row => duration(row.time_limit), by: row => row.time_limit ?? Infinity },
    {
      title: 'CPUs',
      cell: row =>
        meter(
          sum(row.own, node => node.used_cpus),
          sum(row.own, node => node.cpus),
        ),
      by: row => sum(row.own, node => node.cpus),
    },
    { title: 'Nodes', cell: row => badges(conditions(row.own)), by: row => row.own.length, kind: 'minor' },
  ];
  return table({ label: 'Partitions', prefix: 'p', columns, key: row => row.name, refresh }, rows);
}

/** @param {Visit} visit */
export function cluster({ me, signal }) {
  const fetchNodes = nodeSource();
  const [stats, jobStats, list, parts] = [
    h('div', { class: 'contents' }),
    h('div', { class: 'contents' }),
    h('div', { class: 'stack' }),
    h('div', { class: 'stack' }),
  ];
  /** @type {Outline} */
  let outline = { partitions: [], licences: [] };
  const nodes = region(signal, ['nodes'], async () => {
    const all = await fetchNodes();
    const text = param('text').trim().toLowerCase();
    const partition = outline.partitions.find(({ name }) => name === param('partition'));
    const found = (partition ? within(all, partition.nodes) : all).filter(node =>
      [node.name, node.reason, ...node.features].some(words => words?.toLowerCase().includes(text)),
    );
    const shown = found.filter(node => ['', node.condition].includes(param('state')));
    const { refresh } = nodes;
    patch(stats, summary(all));
    patch(list, table({ label: 'Nodes', columns: NODE_COLUMNS, key: node => node.name, refresh }, shown));
    patch(
      parts,
      card('Partitions', partitions(all, outline, refresh)),
      outline.licences.length > 0 &&
        card(
          'Licences',
          outline.licences.map(({ name, total, free }) =>
            meter(total - free, total, `${name}: ${total - free} / ${total} in use`),
          ),
        ),
    );
    return [
      counts(found),
      shown.length
        ? map(shown, outline)
        : h('p', { class: 'dim' }, `None of the ${counted(all.length, 'node')} matches.`),
    ];
  });
  follow(signal, ['outline'], async () => {
    outline = await get('live/outline');
    nodes.refresh();
  });
  /** @param {Counts} jobs */
  const showJobs = jobs =>
    patch(
      jobStats,
      stat(
        me.sees_every_job ? 'Jobs running' : 'Your jobs running',
        (jobs.RUNNING ?? 0).toLocaleString(),
        `${(jobs.PENDING ?? 0).toLocaleString()} waiting`,
      ),
    );
  return [
    h('h1', { class: 'unseen' }, 'The cluster'),
    h('div', { class: 'stats' }, jobStats, stats),
    card(
      'Nodes',
      filters(nodes.refresh, [
        ['Find', 'text', 'Name or feature'],
        ['Partition', 'partition', [['', 'All'], ...me.partitions]],
        [
          'Group by',
          'group',
          [
            ['', 'Hardware'],
            ['partition', 'Partition'],
            ['name', 'Name'],
            ['features', 'Features'],
            ['state', 'State'],
          ],
        ],
      ]),
      nodes.node,
      h('details', { open: Boolean(param('sort') || param('offset')) }, h('summary', {}, 'As a table'), list),
    ),
    card('Running and planned', timeline(signal, showJobs)),
    parts,
  ];
}

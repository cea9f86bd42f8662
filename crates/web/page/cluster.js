// The cluster at a glance, and what its administrators see to.
import { api, button, complain, duration, el, jobLink, keepFresh, show, table } from './parts.js';

const MOST_CARDS = 600;

function mark(className, from, to) {
  const [left, right] = [from, to].map(part => Math.min(Math.max(part, 0), 1) * 100);
  const element = el('div', { className });
  Object.assign(element.style, { left: `${left.toFixed(1)}%`, width: `${(right - left).toFixed(1)}%` });
  return element;
}

function gauge(name, used, total, unit = '') {
  const track = el('div', { className: 'track' }, mark('bar', 0, used / total));
  return total > 0 && el('div', { className: 'gauge' }, el('span', {}, name), track, el('span', {}, `${used} / ${total}${unit}`));
}

function card(name, state, ...parts) {
  return el('div', { className: 'card' }, el('h3', {}, name, el('span', { className: 'dim' }, state)), parts);
}

function nodeCard(node) {
  const [used, all] = [node.used_memory_mb, node.memory_mb].map(mb => Math.round(mb / 1024));
  const gauges = [gauge('CPUs', node.used_cpus, node.cpus), gauge('Memory', used, all, ' GB'), gauge('GPUs', node.used_gpus, node.gpus)];
  const element = card(node.name, node.state, ...gauges, node.reason);
  element.classList.toggle('ill', node.reason != null);
  return element;
}

function timeline({ now, jobs }) {
  if (!jobs.length) return el('p', { className: 'dim' }, 'Nothing runs, and nothing is planned.');
  const end = job => job.started + (job.time_limit ?? Infinity);
  const ahead = Math.min(Math.max(600, ...jobs.flatMap(job => [job.started, end(job)]).filter(isFinite).map(at => at - now)), 3 * 86400);
  const from = Math.max(Math.min(now, ...jobs.map(job => job.started)), now - ahead / 3);
  const part = at => (at - from) / (now + ahead - from);
  const day = ahead > 43200 ? 'short' : undefined;
  const tick = quarter => new Date((from + (quarter / 4) * (now + ahead - from)) * 1000).toLocaleString([], { weekday: day, hour: '2-digit', minute: '2-digit' });
  const lane = job => {
    const bars = job.state === 'PENDING'
      ? [mark('bar planned', part(job.started), part(end(job)))]
      : [mark('bar', part(job.started), part(now)), mark('bar ahead', part(now), part(end(job)))];
    const track = el('div', { className: 'track' }, bars, mark('now', part(now), part(now)));
    const size = job.node_count > 1 ? `${job.node_count} nodes` : `${job.cpus} CPU${job.cpus === 1 ? '' : 's'}`;
    return el('div', { className: 'lane' }, jobLink(job, ` ${job.name} · ${job.user} · ${size}`), track);
  };
  const ticks = el('div', { className: 'ticks dim' }, [0, 1, 2, 3, 4].map(quarter => el('span', {}, tick(quarter))));
  return [
    el('div', { className: 'lane' }, el('span'), ticks),
    ...jobs.sort((a, b) => a.started - b.started).map(lane),
    el('p', { className: 'dim' }, 'Blue runs, and amber is planned. Each is drawn to its time limit, though most end sooner.'),
  ];
}

export function cluster() {
  const [machines, plan] = [el('section'), el('section')];
  keepFresh(machines, async () => {
    const { nodes, licences, running, pending } = await api('cluster');
    const sum = name => nodes.reduce((all, node) => all + node[name], 0).toLocaleString();
    const illFirst = nodes.length > MOST_CARDS ? nodes.toSorted((a, b) => (a.reason == null) - (b.reason == null)) : nodes;
    show(machines,
      el('h1', {}, `${running.toLocaleString()} running, ${pending.toLocaleString()} waiting, and ${sum('used_cpus')} of ${sum('cpus')} CPUs in use`),
      el('div', { className: 'cards' },
        illFirst.slice(0, MOST_CARDS).map(nodeCard),
        licences.map(own => card(own.name, 'licence', gauge('Seats', own.total - own.free, own.total)))),
      nodes.length > MOST_CARDS && el('p', { className: 'dim' }, `And ${nodes.length - MOST_CARDS} more nodes.`));
  });
  keepFresh(plan, async () => show(plan, el('h2', {}, 'Timeline'), timeline(await api('timeline'))), () => 5000);
  return el('div', {}, machines, plan);
}

export function administration() {
  const [duties, use] = [el('section'), el('section')];
  const again = keepFresh(duties, async () => {
    const { approvals, nodes } = await api('cluster');
    const approval = job => [jobLink(job), job.name, job.user, job.cpus, duration(job.time_limit), button('Approve', `jobs/${job.number}/approve`, again)];
    const outage = node => [node.name, node.state, node.reason, button('Resume', `nodes/${encodeURIComponent(node.name)}/resume`, again)];
    show(duties,
      el('h2', {}, 'Jobs that await approval'), table(['Job', 'Name', 'User', 'CPUs', 'Time limit', ''], approvals.map(approval)),
      el('h2', {}, 'Nodes that are out of service'), table(['Node', 'State', 'Reason', ''], nodes.filter(node => node.reason != null).map(outage)));
  });
  api('accounts').then(({ days, accounts }) => {
    const row = own => [own.account ?? '(none)', own.jobs, own.cpu_hours.toFixed(1), own.gpu_hours.toFixed(1)];
    show(use, el('h2', {}, `Use in the last ${days} days`), table(['Account', 'Jobs', 'CPU hours', 'GPU hours'], accounts.map(row)));
  }, complain);
  return el('div', {}, duties, use);
}

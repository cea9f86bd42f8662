// Fills a template in, shows what check finds as one types, and submits.
import { api, complain, el, show } from './parts.js';

const RANKS = ['mpi', 'hybrid'];
const TYPING_PAUSE = 300;
// Each with its label, its hint, and which of Muster's own kinds have no use for it.
const FIELDS = [
  ['name', 'Name'],
  ['program', 'Program', 'an example'],
  ['table', 'Table', 'an example', kind => kind !== 'array'],
  ['nodes', 'Nodes', '', kind => !RANKS.includes(kind)],
  ['ntasks-per-node', 'Ranks on each', '', kind => !RANKS.includes(kind)],
  ['cpus-per-task', 'CPUs for each', '', kind => ['serial', 'mpi'].includes(kind)],
  ['gpus', 'GPUs'],
  ['mem', 'Memory', 'such as 8G'],
  ['time', 'Time limit', 'such as 2:00:00'],
  ['partition', 'Partition'],
  ['account', 'Account'],
];
const OWN_KINDS = ['serial', 'openmp', 'mpi', 'hybrid', 'gpu', 'array', 'matlab', 'checkpoint'];

export function form(site) {
  const [findings, folder] = [el('div', { id: 'findings', ariaLive: 'polite' }), el('p', { className: 'dim' })];
  const script = el('textarea', { rows: 26, spellcheck: false, wrap: 'off', ariaLabel: 'The script', oninput: () => soon(false) });
  const kind = el('select', { name: 'kind' });
  const submit = el('button', { disabled: true, onclick: send }, 'Submit');
  const inputs = FIELDS.map(([name, , placeholder = '']) => name === 'partition'
    ? el('select', { name }, ['', ...site.partitions].map(own => el('option', {}, own)))
    : el('input', { name, placeholder }));
  let timer, turn = 0, needsFilling = true;

  function soon(fills) {
    clearTimeout(timer);
    [submit.disabled, needsFilling] = [true, fills];
    const own = ++turn;
    timer = setTimeout(() => review(() => own === turn).catch(error => own === turn && show(findings, el('p', { className: 'error' }, error.message))), TYPING_PAUSE);
  }

  async function review(isCurrent) {
    if (needsFilling) {
      FIELDS.forEach(([, , , isUnused], place) => {
        inputs[place].disabled = OWN_KINDS.includes(kind.value) && Boolean(isUnused?.(kind.value));
      });
      const options = inputs.filter(input => !input.disabled && input.value.trim()).map(input => [input.name, input.value.trim()]);
      const filled = await api(`templates/${encodeURIComponent(kind.value)}`, Object.fromEntries(options));
      if (isCurrent()) script.value = filled.script;
    }
    const checked = await api('check', { script: script.value });
    if (!isCurrent()) return;
    const finding = own => el('p', { className: own.severity }, `Line ${own.line}: ${own.message}\n${own.fix}`);
    show(findings, checked.findings.map(finding), el('pre', {}, checked.findings.length ? '' : 'No findings.\n', checked.shape));
    submit.disabled = false;
  }

  async function send() {
    submit.disabled = true;
    await api('jobs', { script: script.value }).then(({ id }) => { location.hash = `job/${id}`; }, complain);
    submit.disabled = false;
  }

  api('templates').then(answer => {
    kind.append(...answer.kinds.map(own => el('option', { value: own.name, title: own.about }, own.name)));
    kind.value = 'serial';
    folder.textContent = `Files are named from ${answer.folder}. A change here writes the script afresh.`;
    soon(true);
  }, complain);
  const fields = el('div', { oninput: () => soon(true) }, el('label', {}, 'Kind', kind), FIELDS.map(([, label], place) => el('label', {}, label, inputs[place])));
  return el('div', { className: 'form' }, el('div', {}, fields, folder, submit), el('div', {}, findings, script));
}

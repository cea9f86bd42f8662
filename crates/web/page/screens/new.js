// Writes a job: from a template, from an earlier job, or by hand. What is written is kept until the tab is closed.
import { actionButton, ask, notify } from '../lib/actions.js';
import { addressOf } from '../lib/address.js';
import { get, jobPath, messageOf, post, withQuery } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { editor } from '../lib/editor.js';
import { follow, pause } from '../lib/live.js';
import { card, input, labelled, select } from '../lib/parts.js';

const TYPING_PAUSE_MS = 250;
const OWN_KINDS = ['serial', 'openmp', 'mpi', 'hybrid', 'gpu', 'array', 'matlab', 'checkpoint'];
/** Each with its label, its hint, and which of Muster's own kinds have a use for it. @type {[string, string, string?, string[]?][]} */
const FIELDS = [
  ['name', 'Name'],
  ['program', 'Program', 'an example'],
  ['table', 'Table', 'an example', ['array']],
  ['nodes', 'Nodes', '', ['mpi', 'hybrid']],
  ['ntasks-per-node', 'Ranks on each', '', ['mpi', 'hybrid']],
  ['cpus-per-task', 'CPUs for each', '', OWN_KINDS.filter(kind => !['serial', 'mpi'].includes(kind))],
  ['gpus', 'GPUs'],
  ['mem', 'Memory', 'such as 8G'],
  ['time', 'Time limit', 'such as 2:00:00'],
  ['partition', 'Partition'],
  ['account', 'Account'],
];
/** These mean nothing to a script that is not a template's. */
const OF_TEMPLATES = ['kind', 'program', 'table'];

/** @typedef {{values: Record<string, string>, script: string, isEdited: boolean}} Draft */

/** Puts one option in the place of any earlier one of its name. @param {string} options @param {string} name @param {string} value */
function withOption(options, name, value) {
  const quoted = /^[\w:.,+-]+$/.test(value) ? value : `'${value.replaceAll("'", '')}'`;
  const others = options.replace(new RegExp(`(^| )--${name}=('[^']*'|\\S*)`, 'g'), '');
  return `${others} ${value && `--${name}=${quoted}`}`.trim();
}

/** @param {Visit} visit */
export function newJob({ me, subject, signal }) {
  const storageKey = `draft ${me.user} ${subject}`;
  /** @type {Draft} */
  const draft = JSON.parse(sessionStorage[storageKey] ?? 'null') ?? {
    values: { kind: 'serial' },
    script: '',
    isEdited: false,
  };
  const { values } = draft;
  const [findings, note] = [
    h('div', { class: 'stack', id: 'findings', 'aria-live': 'polite' }),
    h('div', { class: 'row' }),
  ];
  const script = editor('The script', () => change({ script: script.text(), isEdited: true }));
  const controls = {
    kind: select('kind', [values.kind], values.kind),
    ...Object.fromEntries(
      FIELDS.map(([name, , hint]) => {
        return [
          name,
          name === 'partition'
            ? select(name, [['', 'The default'], ...me.partitions], values[name])
            : input(name, hint, values[name]),
        ];
      }),
    ),
    folder: input('folder', '', values.folder),
    options: input('options', 'such as --qos=long', values.options),
    arguments: input('arguments', '', values.arguments),
  };
  const body = () => ({ script: draft.script, options: values.options ?? '', arguments: values.arguments ?? '' });
  /** @param {string} path */
  const inFolder = path => withQuery(path, { folder: values.folder });

  /** @param {Partial<Draft>} changes */
  function change(changes) {
    Object.assign(draft, changes);
    show();
    review();
  }

  function show() {
    try {
      sessionStorage[storageKey] = JSON.stringify(draft);
    } catch {
      notify('This script is too large for the browser to keep, so a reload would lose it.', true);
    }
    if (script.text() !== draft.script) script.set(draft.script);
    for (const [name, control] of Object.entries(controls)) {
      const kinds = FIELDS.find(([own]) => own === name)?.[3];
      control.disabled = draft.isEdited
        ? OF_TEMPLATES.includes(name)
        : OWN_KINDS.includes(values.kind) && kinds?.includes(values.kind) === false;
      if (control !== document.activeElement) control.value = values[name] ?? '';
    }
    patch(
      note,
      draft.isEdited && [
        h(
          'span',
          { class: 'dim grow' },
          'This script is your own. A change of a field becomes an option, and leaves it alone.',
        ),
        h('button', { onclick: discard }, 'Start from a template'),
      ],
    );
  }

  function discard() {
    async function send() {
      values.options = '';
      change({ isEdited: false });
      return 'The script is a template’s again.';
    }
    ask({
      label: 'Discard this script',
      destroys: true,
      asks: h('p', {}, 'What you have written here will be lost.'),
      send,
    });
  }

  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target: { name, value } }) {
    values[name] = value;
    if (draft.isEdited && FIELDS.some(([own]) => own === name)) {
      values.options = withOption(values.options ?? '', name === 'name' ? 'job-name' : name, value.trim());
    }
    change({});
  }

  async function load() {
    const { folder, kinds } = await get('templates');
    if (subject && !draft.script) {
      const { script, ...rest } = await get(`${jobPath(subject)}/script`);
      Object.assign(values, rest);
      Object.assign(draft, { script, isEdited: true });
    }
    values.folder ??= folder;
    patch(
      controls.kind,
      kinds.map((/** @type {{name: string, about: string}} */ kind) => h('option', { title: kind.about }, kind.name)),
    );
    show();
  }

  async function fill() {
    const used = FIELDS.map(([name]) => name).filter(
      name => values[name]?.trim() && !Reflect.get(controls, name).disabled,
    );
    const filled = await post(
      inFolder(`templates/${encodeURIComponent(values.kind)}`),
      Object.fromEntries(used.map(name => [name, values[name].trim()])),
    );
    // The user may have begun to type meanwhile.
    if (!draft.isEdited) draft.script = filled.script;
    show();
  }

  /** @param {{line: number, severity: string, message: string, fix: string}} finding */
  function finding({ line, severity, message, fix }) {
    return h(
      'div',
      { class: `box ${severity === 'error' ? 'bad' : 'wait'}` },
      h('button', { class: 'link', onclick: () => script.select(line) }, `Line ${line}`),
      `: ${message}\n${fix}`,
    );
  }

  let isLoaded = false;
  const review = follow(signal, [], async () => {
    try {
      if (isLoaded) await pause(TYPING_PAUSE_MS);
      else await load();
      isLoaded = true;
      if (!draft.isEdited) await fill();
      const checked = await post(inFolder('check'), body());
      patch(
        findings,
        checked.findings.length ? checked.findings.map(finding) : h('p', { class: 'box good' }, 'No findings.'),
        h('pre', { class: 'evidence' }, checked.shape),
      );
    } catch (error) {
      patch(findings, h('p', { class: 'box bad' }, messageOf(error)));
    }
  });

  /** @param {string} key */
  async function send(key) {
    if (!draft.isEdited) await fill();
    const { id, warnings } = await post(inFolder('jobs'), body(), key);
    location.hash = addressOf('job', id);
    return `Submitted job ${id}.\n${warnings}`.trim();
  }

  show();
  return [
    h(
      'div',
      { class: 'row' },
      h('h1', { class: 'grow' }, subject ? `Job ${subject}, edited` : 'New job'),
      actionButton({ label: 'Submit', send }, 'Submit', 'primary'),
    ),
    h(
      'div',
      { class: 'columns sidebar' },
      card(
        '',
        h(
          'div',
          { class: 'fields', oninput },
          labelled('Kind', controls.kind),
          FIELDS.map(([name, label]) => labelled(label, Reflect.get(controls, name))),
          h(
            'div',
            { class: 'stack wide' },
            labelled('Folder', controls.folder),
            labelled('Options of sbatch', controls.options),
            labelled('The script’s arguments', controls.arguments),
          ),
        ),
      ),
      card('', note, script.node, findings),
    ),
  ];
}

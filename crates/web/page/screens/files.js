// The user's folders and files.
import { actionButton, ask, notify } from '../lib/actions.js';
import { addressOf, param } from '../lib/address.js';
import { get, messageOf, post, request, withQuery } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { bytes, counted, time } from '../lib/format.js';
import { region } from '../lib/live.js';
import { card, filters, input, labelled } from '../lib/parts.js';
import { compare, table } from '../lib/table.js';
import { textView } from '../lib/text-view.js';

/** @typedef {{name: string, is_folder: boolean, size: number | null, modified: number | null}} Entry */

/** @param {string} path */
const contentOf = path => withQuery('api/files/content', { path });
/** @param {string} folder @param {string} name */
const join = (folder, name) => `${folder.replace(/\/$/, '')}/${name}`;

/** @param {string} path */
function crumbs(path) {
  const names = path.split('/').filter(Boolean);
  const links = names.map((name, place) => [
    ' / ',
    h('a', { href: addressOf('files', `/${names.slice(0, place + 1).join('/')}`) }, name),
  ]);
  return h(
    'nav',
    { class: 'grow path', 'aria-label': 'Folders above' },
    h('a', { href: '#files' }, 'Home'),
    ' · ',
    links,
  );
}

/** @param {string} folder @returns {Column<Entry>[]} */
function columnsIn(folder) {
  return [
    {
      title: 'Name',
      kind: 'name',
      by: own => own.name,
      cell: own => h('a', { href: addressOf('files', join(folder, own.name)) }, own.name, own.is_folder && '/'),
    },
    {
      title: 'Size',
      kind: 'number',
      by: own => own.size ?? 0,
      cell: own => !own.is_folder && own.size != null && bytes(own.size),
    },
    { title: 'Changed', kind: 'minor', by: own => own.modified ?? 0, cell: own => time(own.modified) },
    {
      title: 'Action',
      cell: own =>
        !own.is_folder &&
        h('a', { href: contentOf(join(folder, own.name)), 'aria-label': `Download ${own.name}` }, 'Download'),
    },
  ];
}

/** @param {string} folder @param {File[]} files @param {Entry[]} there @param {() => void} refresh */
function upload(folder, files, there, refresh) {
  const clashes = files.map(file => file.name).filter(name => there.some(own => own.name === name));
  async function send() {
    notify(`Uploading ${counted(files.length, 'file')}; keep this tab open.`);
    try {
      for (const file of files) {
        await request(
          withQuery('files/content', { path: join(folder, file.name), replace: clashes.includes(file.name) }),
          { method: 'PUT', body: file },
        );
      }
    } finally {
      refresh();
    }
    return `Uploaded ${counted(files.length, 'file')} to ${folder}.`;
  }
  if (!clashes.length) send().then(notify, error => notify(messageOf(error), true));
  else
    ask({
      label: `Replace ${counted(clashes.length, 'file')}`,
      destroys: true,
      asks: h('p', {}, `What is now in ${clashes.join(', ')} will be lost.`),
      send,
    });
}

/** @param {string} folder @param {Entry[]} entries @param {() => void} refresh */
function folderActions(folder, entries, refresh) {
  /** @param {{target: HTMLInputElement}} event */
  const onchange = ({ target }) => {
    upload(folder, [...(target.files ?? [])], entries, refresh);
    target.value = '';
  };
  /** @type {import('../lib/actions.js').Action['send']} */
  const send = async (key, { name }) => {
    const { path } = await post(withQuery('files/folder', { path: join(folder, name) }), {}, key);
    refresh();
    return `Made ${path}.`;
  };
  return [
    actionButton({ label: 'Make a folder', asks: labelled(`Its name, in ${folder}`, input('name')), send }),
    h(
      'label',
      { class: 'button primary' },
      'Upload',
      h('input', { class: 'unseen', type: 'file', name: 'upload', multiple: true, onchange }),
    ),
  ];
}

/** @param {AbortSignal} signal @param {string} path */
function viewer(signal, path) {
  if (!/\.(png|jpe?g|gif)$/i.test(path))
    return textView(signal, path, (from, _, own) => get('files/text', { path, from }, own), false);
  return h(
    'div',
    { class: 'stack' },
    h('a', { href: contentOf(path) }, 'Download'),
    h('img', { src: contentOf(path), alt: path }),
  );
}

/** @param {Visit} visit */
export function files({ subject, signal }) {
  const [head, file] = [h('div', { class: 'row' }), h('div')];
  const list = region(signal, [], async () => {
    const { path, is_folder, entries, left_out } = await get('files', { path: subject, text: param('text') });
    search.hidden = !is_folder;
    patch(head, crumbs(path), is_folder && folderActions(path, entries, list.refresh));
    if (!is_folder) {
      if (!file.firstChild) file.append(viewer(signal, path));
      return null;
    }
    const all = /** @type {Entry[]} */ (entries).sort(
      (a, b) => Number(b.is_folder) - Number(a.is_folder) || compare(a.name, b.name),
    );
    const shown = all.filter(own => param('hidden') || !own.name.startsWith('.'));
    return [
      table(
        {
          label: 'Files',
          columns: columnsIn(path),
          key: own => own.name,
          refresh: list.refresh,
          empty: 'Nothing is here.',
        },
        shown,
      ),
      shown.length < all.length &&
        h('p', { class: 'dim' }, `Not shown: ${counted(all.length - shown.length, 'hidden file')}.`),
      left_out > 0 && h('p', { class: 'dim' }, `Not shown: ${left_out.toLocaleString()} more. Find narrows the list.`),
    ];
  });
  const search = filters(list.refresh, [
    ['Find', 'text', 'Part of a name'],
    [
      'Hidden files',
      'hidden',
      [
        ['', 'Leave out'],
        ['true', 'Show'],
      ],
    ],
  ]);
  return [h('h1', {}, 'Files'), card('', head, search, list.node, file)];
}

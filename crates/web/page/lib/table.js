// Tables. Their order and their page are kept in the address.
import { param, setParams } from './address.js';
import { h } from './dom.js';

export const PAGE = 50;

/**
 * @template Row
 * @typedef {object} Table
 * @property {string} label
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => string | number} key
 * @property {() => void} refresh
 * @property {string} [prefix] of its names in the address, where a screen has several tables
 * @property {string} [empty] what it says when it has no rows
 */

/** @param {string} [prefix] */
export function viewOf(prefix = '') {
  return {
    sort: param(`${prefix}sort`),
    ascending: param(`${prefix}up`) === 'true',
    offset: Number(param(`${prefix}offset`)) || 0,
  };
}

/** @template Row @param {Column<Row>} column */
const sortName = column => (typeof column.by === 'string' ? column.by : column.title.toLowerCase());

/** @template Row @param {Table<Row>} table @param {Column<Row>} column */
function heading({ prefix = '', refresh }, column) {
  const { sort, ascending } = viewOf(prefix);
  const isSorted = sort === sortName(column);
  const onclick = () => {
    const up = isSorted ? !ascending : !column.kind?.includes('number');
    setParams({ [`${prefix}sort`]: sortName(column), [`${prefix}up`]: up, [`${prefix}offset`]: '' });
    refresh();
  };
  const attributes = {
    scope: 'col',
    class: column.kind,
    'aria-sort': isSorted && (ascending ? 'ascending' : 'descending'),
  };
  return h('th', attributes, column.by ? h('button', { onclick }, column.title) : column.title);
}

/** @template Row @param {Table<Row>} table @param {number} shown @param {number} total */
function pager({ prefix = '', refresh }, shown, total) {
  const { offset } = viewOf(prefix);
  /** @param {string} label @param {number} to @param {boolean} disabled */
  const turn = (label, to, disabled) => {
    const onclick = () => {
      setParams({ [`${prefix}offset`]: to || '' });
      refresh();
    };
    return h('button', { disabled, onclick }, label);
  };
  const range = shown ? `${(offset + 1).toLocaleString()}–${(offset + shown).toLocaleString()}` : 'None';
  return h(
    'div',
    { class: 'row pager' },
    h('span', { class: 'dim' }, `${range} of ${total.toLocaleString()}`),
    turn('Previous', Math.max(Math.min(offset, total) - PAGE, 0), offset === 0),
    turn('Next', offset + PAGE, offset + PAGE >= total),
  );
}

/** One page of rows that are in order already. @template Row @param {Table<Row>} table @param {Row[]} rows @param {number} total */
export function page(table, rows, total) {
  if (total === 0) return h('p', { class: 'dim' }, table.empty ?? 'None.');
  const { columns, label, key } = table;
  /** @param {Row} row */
  const line = row =>
    h(
      'tr',
      { key: key(row) },
      columns.map(column => h('td', { class: column.kind }, column.cell(row))),
    );
  return [
    h(
      'div',
      { class: 'scroll', role: 'region', 'aria-label': label, tabindex: 0 },
      h(
        'table',
        {},
        h(
          'thead',
          {},
          h(
            'tr',
            {},
            columns.map(column => heading(table, column)),
          ),
        ),
        h('tbody', {}, rows.map(line)),
      ),
    ),
    total > rows.length && pager(table, rows.length, total),
  ];
}

const collator = new Intl.Collator(undefined, { numeric: true });

/** @param {string | number} a @param {string | number} b */
export function compare(a, b) {
  return typeof a === 'number' && typeof b === 'number' ? a - b : collator.compare(String(a), String(b));
}

/** Sorts and pages the rows here. @template Row @param {Table<Row>} table @param {Row[]} rows */
export function table(table, rows) {
  const { sort, ascending, offset } = viewOf(table.prefix);
  const by = table.columns.find(column => sortName(column) === sort)?.by;
  const sorted =
    typeof by === 'function' ? rows.toSorted((a, b) => compare(by(a), by(b)) * (ascending ? 1 : -1)) : rows;
  return page(table, sorted.slice(offset, offset + PAGE), rows.length);
}

// A bar chart. It is made of boxes, so that its words keep their size on any screen.
import { h } from './dom.js';
import { walkable } from './tooltip.js';

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {{name: string, tone: string, values: number[]}[]} series stacked, from the bottom
 * @property {(value: number) => string} format
 * @property {(place: number) => string} tick the words for the start of a bar
 * @property {number | null} [limit] is drawn as a line
 * @property {string} [note]
 */

/** The least round number that is no less. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * ([1, 2, 4, 5, 8].find(factor => factor * unit >= value) ?? 10);
}

/** @param {Chart} chart */
export function chart({ title, series, format, tick, limit, note }) {
  const places = series[0].values.map((_, place) => place);
  const most = Math.max(0, ...places.map(place => series.reduce((sum, { values }) => sum + values[place], 0)));
  const top = limit && limit >= most ? limit : roundUp(most);
  /** @param {number} place */
  const bar = place => {
    const tip = [tick(place), ...series.map(({ name, values }) => `${name}: ${format(values[place])}`)].join('\n');
    return h(
      'div',
      { 'data-tip': tip },
      series.map(({ tone, values }) => h('i', { class: tone, style: `height: ${(100 * values[place]) / top}%` })),
    );
  };
  const marks = [...new Set([0, 0.5, 1].map(share => Math.round(share * places.length)))];
  return h(
    'figure',
    { class: 'chart' },
    h(
      'figcaption',
      {},
      h('h3', {}, title),
      note && h('span', { class: 'dim' }, note),
      series.length > 1 && series.map(({ name, tone }) => h('span', { class: `legend ${tone}` }, name)),
    ),
    h(
      'div',
      { class: 'y', 'aria-hidden': 'true' },
      [1, 0.5, 0].map(share => h('span', {}, format(top * share))),
    ),
    h(
      'div',
      { class: 'plot', ...walkable(title) },
      places.map(bar),
      Boolean(limit) && h('hr', { style: `bottom: ${(100 * Number(limit)) / top}%` }),
    ),
    h(
      'div',
      { class: 'x', 'aria-hidden': 'true' },
      marks.map(place => h('span', {}, tick(place))),
    ),
  );
}

// Shows the data-tip of what is pointed at. In an element that `walkable` has marked, the arrow keys point too.
import { byId } from './dom.js';

/** @type {Element | null} */
let current = null;

/** @param {Element | null} element */
function point(element) {
  const tooltip = byId('tooltip');
  current?.removeAttribute('data-current');
  current = element;
  tooltip.hidden = !element;
  if (!element) return;
  element.setAttribute('data-current', '');
  tooltip.textContent = element.getAttribute('data-tip');
  const [target, own] = [element.getBoundingClientRect(), tooltip.getBoundingClientRect()];
  const left = Math.min(
    target.left + (target.width - own.width) / 2,
    document.documentElement.clientWidth - own.width - 8,
  );
  const top = target.top > own.height + 70 ? target.top - own.height - 6 : target.bottom + 6;
  tooltip.style.cssText = `left: ${Math.max(left, 8) + scrollX}px; top: ${top + scrollY}px`;
}

/** @param {KeyboardEvent & {currentTarget: HTMLElement}} event */
function walk(event) {
  const all = [...event.currentTarget.querySelectorAll('[data-tip]')];
  const place = current ? all.indexOf(current) : -1;
  const top = all[0]?.getBoundingClientRect().top;
  const perRow = all.slice(0, 200).filter(element => element.getBoundingClientRect().top === top).length;
  const to = {
    ArrowRight: place + 1,
    ArrowLeft: place - 1,
    ArrowDown: place + perRow,
    ArrowUp: place - perRow,
    Home: 0,
    End: all.length - 1,
  }[event.key];
  if (event.key === 'Enter' && current instanceof HTMLElement) current.click();
  if (to == null) return;
  event.preventDefault();
  point(all[Math.min(Math.max(to, 0), all.length - 1)] ?? null);
  current?.scrollIntoView({ block: 'nearest' });
}

/** The attributes of a chart or a map: one stop for the Tab key, however many parts it has. @param {string} label */
export function walkable(label) {
  return {
    role: 'group',
    'aria-label': `${label}. The arrow keys go through it.`,
    tabindex: 0,
    onkeydown: walk,
    onblur: () => point(null),
  };
}

addEventListener('pointerover', ({ target }) => point(target instanceof Element ? target.closest('[data-tip]') : null));
addEventListener('keydown', ({ key }) => key === 'Escape' && point(null));
addEventListener('hashchange', () => point(null));

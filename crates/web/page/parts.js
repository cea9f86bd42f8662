// What every view is made of. Text goes into the page only as text nodes, so none is ever taken for markup.

export function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child != null && child !== false));
  return element;
}

export async function api(path, body) {
  const post = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body && post).catch(() => {
    throw new Error('There is no answer. Is muster web still running?');
  });
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export function complain(error) {
  Object.assign(document.getElementById('trouble'), { hidden: !error, textContent: error?.message ?? '' });
}

// Leaves alone what has not changed, so that a selection or a click in it is not lost.
export function show(place, ...children) {
  const fresh = el('div', {}, ...children);
  if (!place.firstChild?.isEqualNode(fresh)) place.replaceChildren(fresh);
}

// Draws now, and then again and again while `place` is on the page. Returns a function that draws at once.
export function keepFresh(place, draw, pause = () => 2000) {
  let timer, turn = 0, hasFailed = false;
  async function again() {
    clearTimeout(timer);
    const [own, began] = [++turn, performance.now()];
    try {
      if (own === 1 || !document.hidden) await draw(() => own === turn);
      if (hasFailed) complain(null);
      hasFailed = false;
    } catch (error) {
      hasFailed = place.isConnected;
      if (hasFailed) complain(error);
    }
    // What is slow to answer is asked more seldom.
    if (own === turn) timer = setTimeout(() => place.isConnected && again(), Math.max(pause(), 5 * (performance.now() - began)));
  }
  again();
  return again;
}

export function button(label, path, then) {
  const onclick = () => api(path, {}).then(() => complain(null), complain).then(then);
  return el('button', { onclick }, label);
}

export function table(names, rows) {
  if (!rows.length) return el('p', { className: 'dim' }, 'None.');
  const row = (tag, cells) => el('tr', {}, cells.map(cell => el(tag, {}, cell)));
  return el('table', {}, names && row('th', names), rows.map(cells => row('td', cells)));
}

export function duration(seconds) {
  if (seconds == null) return 'no limit';
  if (seconds < 120) return `${seconds} s`;
  if (seconds >= 3 * 86400) return `${(seconds / 86400).toFixed(1)} days`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// The waiting tasks of an array are shown as a range, which is no name to ask for.
export function jobLink(job, ...words) {
  return el('a', { href: `#job/${encodeURIComponent(job.id.includes('[') ? job.number : job.id)}` }, job.id, ...words);
}

// Numbers and times, as the reader's browser writes them, and in their zone.

export function now() {
  return Date.now() / 1000;
}

/** @param {number} value */
export function figure(value) {
  return value.toLocaleString(undefined, {
    maximumFractionDigits: Math.abs(value) < 10 ? 2 : Math.abs(value) < 100 ? 1 : 0,
  });
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? '' : 's'}`;
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return whole > 0 ? `${Math.round((100 * part) / whole)}%` : '–';
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  return `${(count / 1024 ** power).toLocaleString(undefined, { maximumSignificantDigits: 3 })} ${['B', 'KB', 'MB', 'GB', 'TB', 'PB'][power]}`;
}

/** @param {number} count */
export function megabytes(count) {
  return bytes(count * 2 ** 20);
}

/** In its two largest units. @param {number | null} seconds */
export function duration(seconds) {
  if (seconds == null) return 'no limit';
  const whole = Math.max(Math.round(seconds), 0);
  const amounts = [Math.floor(whole / 86_400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  const first = amounts.findIndex(Boolean);
  const parts = amounts.map((amount, place) => amount && `${amount} ${['d', 'h', 'min', 's'][place]}`);
  return first < 0
    ? '0 s'
    : parts
        .slice(first, first + 2)
        .filter(Boolean)
        .join(' ');
}

/** @param {number | null} seconds */
export function time(seconds) {
  if (seconds == null) return '–';
  const date = new Date(seconds * 1000);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : 'numeric';
  return date.toLocaleString(undefined, { year, month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' });
}

/** For an axis that covers `span` seconds. @param {number} seconds @param {number} span */
export function tick(seconds, span) {
  const date = new Date(seconds * 1000);
  if (span > 4 * 86_400) return date.toLocaleDateString(undefined, { month: 'short', day: 'numeric' });
  return date.toLocaleTimeString(undefined, {
    weekday: span > 86_400 ? 'short' : undefined,
    hour: '2-digit',
    minute: '2-digit',
  });
}

/** The value of an input of the type datetime-local. @param {number} seconds */
export function localInput(seconds) {
  const offset = new Date(seconds * 1000).getTimezoneOffset() * 60;
  return new Date((seconds - offset) * 1000).toISOString().slice(0, 16);
}

/** @param {string} value of such an input */
export function secondsOf(value) {
  return value ? Math.floor(new Date(value).getTime() / 1000) : undefined;
}

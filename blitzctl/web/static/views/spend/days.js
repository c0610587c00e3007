// Days are the daemon's YYYY-MM-DD. They are reckoned in UTC, so that no time zone or clock change shifts them.

const DAY_MS = 86_400_000;

/** @param {number} time */
const dayAt = (time) => new Date(time).toISOString().slice(0, 10);

export const browserToday = () => dayAt(Date.now() - new Date().getTimezoneOffset() * 60_000);

/**
 * `length` days up to and with `today`, and as many more as it takes to hold all of `known`.
 * @param {string} today
 * @param {number} length
 * @param {string[]} known
 */
export function daysUpTo(today, length, known) {
  const times = [...new Set([today, ...known])].map(Date.parse);
  const last = Math.max(...times);
  const first = Math.min(last - (length - 1) * DAY_MS, ...times);
  return Array.from({ length: (last - first) / DAY_MS + 1 }, (_, index) => dayAt(first + index * DAY_MS));
}

/**
 * @param {string} day
 * @param {Intl.DateTimeFormatOptions} [more]
 */
export function dayLabel(day, more) {
  return new Date(day).toLocaleDateString([], { timeZone: "UTC", month: "short", day: "numeric", ...more });
}

// States, money, times and places, in a word or two.

/** @import { Run } from "../types.js" */

export const MODES = ["plan", "dont-ask", "default", "accept-edits", "auto", "bypass"];
export const AGENCIES = ["low", "medium", "high", "extreme"];
export const EFFORTS = ["minimal", "low", "medium", "high", "xhigh", "max"];

// What would hide or reorder the text that a person is approving.
const INVISIBLE = /[^\P{Cc}\n\t]|[\u200b\u202a-\u202e\u2066-\u2069]/gu;
const MOMENT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });

/** @param {{ state: string }} run */
export const isLive = (run) => ["queued", "running", "waiting"].includes(run.state);

/** @param {Run} run */
export const canReview = (run) => !isLive(run) && (Boolean(run.worktree) || run.attempts.length > 0);

/** @param {Run} run */
export const isInQueue = (run) =>
  ["queued", "revising", "waiting", "landing"].includes(run.landing?.state ?? "");

/**
 * The decimal places that it takes for none of these amounts to look like nothing.
 * @param {number[]} amounts
 */
export const placesFor = (amounts) => (amounts.some((amount) => amount > 0 && amount < 0.01) ? 4 : 2);

/** @param {number | null} amount Null where the price is unknown. */
export function dollars(amount, places = placesFor([amount ?? 0])) {
  return amount === null ? "?" : `$${amount.toFixed(places)}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const [days, hours, minutes] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

/**
 * From its start to its end, or to now.
 * @param {Run} run
 * @param {number} now
 */
export function elapsed(run, now) {
  return duration(
    ((run.ended_at ? Date.parse(run.ended_at) : now) - Date.parse(run.created_at ?? "")) / 1000,
  );
}

/** @param {string | null} time */
export function moment(time) {
  return time ? MOMENT.format(new Date(time)) : "";
}

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} path */
export const baseName = (path) => path.split("/").pop() || path;

/**
 * The label of `name`, unless another of `names` has the same.
 * @param {string} name
 * @param {string[]} names
 * @param {(name: string) => string} label
 */
export function distinctLabel(name, names, label) {
  return names.some((other) => other !== name && label(other) === label(name)) ? name : label(name);
}

/** @param {string} text */
export const visible = (text) => text.replace(INVISIBLE, (each) => `‹U+${each.charCodeAt(0).toString(16)}›`);

/** @param {string} model */
export const modelLabel = (model) => (model.startsWith("script/") ? `${baseName(model)} (scripted)` : model);

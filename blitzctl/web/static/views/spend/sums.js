// The daemon's rows of spend, added up.

import { dollars, placesFor } from "../../lib/words.js";

/** @import { Spend } from "../../types.js" */
/** @typedef {Omit<Spend, "day" | "workspace" | "agent" | "model">} Sum */

/**
 * @param {Spend[]} rows
 * @returns {Sum}
 */
export function summed(rows) {
  /** @param {keyof Sum} field */
  const of = (field) => rows.reduce((sum, row) => sum + row[field], 0);
  return {
    calls: of("calls"),
    unpriced_calls: of("unpriced_calls"),
    input_tokens: of("input_tokens"),
    cached_tokens: of("cached_tokens"),
    output_tokens: of("output_tokens"),
    cost_usd: of("cost_usd"),
    unconfirmed_usd: of("unconfirmed_usd"),
  };
}

/**
 * The most expensive first.
 * @param {Spend[]} rows
 * @param {"day" | "workspace" | "model"} field
 */
export function groupedBy(rows, field) {
  return [...Map.groupBy(rows, (row) => row[field])]
    .map(([name, own]) => ({ name, rows: own, ...summed(own) }))
    .sort((a, b) => b.cost_usd - a.cost_usd || b.calls - a.calls);
}

/**
 * The parts, with their costs rounded so that they add up to their rounded total. Those that lose the most
 * by rounding down are rounded up.
 * @template {Sum} T
 * @param {T[]} parts
 * @param {number} places
 * @returns {T[]}
 */
export function rounded(parts, places) {
  const scale = 10 ** places;
  const exact = parts.map((part) => part.cost_usd * scale);
  const total = inUnits(
    parts.reduce((sum, part) => sum + part.cost_usd, 0),
    places,
  );
  const spare = total - exact.reduce((sum, units) => sum + Math.floor(units), 0);
  const raised = new Set([...exact.keys()].sort((a, b) => (exact[b] % 1) - (exact[a] % 1)).slice(0, spare));
  return parts.map((part, at) => ({
    ...part,
    cost_usd: (Math.floor(exact[at]) + Number(raised.has(at))) / scale,
  }));
}

/**
 * The order in which amounts are added changes their sum's last bits, and must not change how it rounds.
 * @type {(cost: number, places: number) => number}
 */
const inUnits = (cost, places) => Math.round(Number((cost * 10 ** places).toFixed(6)));

/**
 * An unknown price is not zero.
 * @param {Sum} sum
 */
export function amount({ cost_usd, calls, unpriced_calls }, places = placesFor([cost_usd])) {
  const known = dollars(inUnits(cost_usd, places) / 10 ** places, places);
  if (!unpriced_calls) return known;
  return unpriced_calls === calls ? "?" : `${known} + ?`;
}

// A bar for each day, stacked by model.

import { useState } from "preact/hooks";
import { html } from "../../lib/html.js";
import { count, modelLabel, placesFor } from "../../lib/words.js";
import { dayLabel } from "./days.js";
import { amount, groupedBy, rounded, summed } from "./sums.js";

/** @import { Spend } from "../../types.js" */
/** @typedef {{ label: string, models: string[], tone: string }} Series */

// As many as spend.css has colours for.
const MAX_SERIES = 5;
const MAX_DATES = 5;

/** @param {{ rows: Spend[], days: string[] }} props */
export function Chart({ rows, days }) {
  const [picked, setPicked] = useState("");
  const series = seriesOf(rows);
  const byDay = new Map(groupedBy(rows, "day").map((day) => [day.name, day.rows]));
  const ticks = ticksUpTo(Math.max(...[...byDay.values()].map((own) => summed(own).cost_usd)));
  const top = ticks[0].value;
  const last = days.length - 1;
  const index = days.includes(picked) ? days.indexOf(picked) : last;
  const day = dayOf(days[index], byDay.get(days[index]) ?? [], series);
  const datesApart = Math.ceil(days.length / MAX_DATES);

  /** @param {KeyboardEvent} event */
  function move(event) {
    const before = index - 1;
    const after = index + 1;
    const to = {
      ArrowLeft: before,
      ArrowDown: before,
      ArrowRight: after,
      ArrowUp: after,
      Home: 0,
      End: last,
    }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    setPicked(days[to] ?? days[index]);
  }

  return html`<section class="card chart" aria-label="By day">
    <h2>By day</h2>
    <div class="ticks" aria-hidden="true">${ticks.map(({ label }) => html`<span>${label}</span>`)}</div>
    <div
      class="plot"
      style=${{ "--steps": ticks.length - 1 }}
      role="slider"
      tabindex="0"
      aria-label="Day"
      aria-valuemin="0"
      aria-valuemax=${last}
      aria-valuenow=${index}
      aria-valuetext="${day.title}: ${[day.total, ...day.parts.map((part) => `${part.label} ${amount(part, day.places)}`)].join(", ")}"
      onKeyDown=${move}
    >
      ${days.map((each, at) => {
        const own = byDay.get(each) ?? [];
        return html`<div key=${each} class="day ${at === index ? "picked" : ""}" onPointerEnter=${() => setPicked(each)}>
          ${partsOf(own, series).map(
            ({ tone, cost_usd }) =>
              cost_usd > 0 && html`<i class=${tone} style=${{ height: `${(100 * cost_usd) / top}%` }} />`,
          )}
          ${own.some((row) => row.unpriced_calls) && html`<b>?</b>`}
          ${(last - at) % datesApart === 0 && html`<time>${dayLabel(each)}</time>`}
        </div>`;
      })}
      <div class="card readout ${index < days.length / 2 ? "after" : ""}" style=${{ "--at": (index + 0.5) / days.length }}>
        <p><strong>${day.title}</strong><span>${day.total}</span></p>
        ${day.parts.map((part) => html`<p><${Key} ...${part} /><span>${amount(part, day.places)}</span></p>`)}
      </div>
    </div>
    <ul class="legend" aria-label="Models">${series.map((each) => html`<li><${Key} ...${each} /></li>`)}</ul>
  </section>`;
}

/** @param {Series} props */
function Key({ tone, label }) {
  return html`<span class="key clipped ${tone}">${label}</span>`;
}

/**
 * @param {Spend[]} rows
 * @returns {Series[]}
 */
function seriesOf(rows) {
  const models = groupedBy(rows, "model").map(({ name }) => name);
  const own = models
    .slice(0, MAX_SERIES)
    .map((model, index) => ({ label: modelLabel(model), models: [model], tone: `tone-${index}` }));
  const rest = models.slice(MAX_SERIES);
  const label = rest.length > 1 ? `other (${count(rest.length, "model")})` : modelLabel(rest[0] ?? "");
  return rest.length ? [...own, { label, models: rest, tone: "tone-other" }] : own;
}

/**
 * @param {Spend[]} rows
 * @param {Series[]} series
 */
function partsOf(rows, series) {
  return series
    .map((each) => ({ ...each, ...summed(rows.filter((row) => each.models.includes(row.model))) }))
    .filter((part) => part.calls);
}

/**
 * @param {string} day
 * @param {Spend[]} rows
 * @param {Series[]} series
 */
function dayOf(day, rows, series) {
  const parts = partsOf(rows, series);
  const places = placesFor(parts.map((part) => part.cost_usd));
  const total = rows.length ? amount(summed(rows), places) : "no calls";
  return { title: dayLabel(day, { weekday: "short" }), total, places, parts: rounded(parts, places) };
}

/**
 * Round amounts, from one that holds `most` down to zero.
 * @param {number} most
 */
function ticksUpTo(most) {
  const least = (most || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((times) => times * power >= least) ?? 10);
  const steps = Math.ceil((most || 1) / step);
  const digits = step >= 1 ? 0 : Math.max(2, Math.ceil(-Math.log10(step)));
  return Array.from({ length: steps + 1 }, (_, index) => {
    const value = (steps - index) * step;
    return { value, label: `$${value.toFixed(digits)}` };
  });
}

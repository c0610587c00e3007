// What models have cost.

import { useEffect } from "preact/hooks";
import { call } from "../lib/api.js";
import { withValue } from "../lib/forms.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { overview } from "../lib/overview.js";
import { href } from "../lib/route.js";
import { Store, useStore } from "../lib/store.js";
import { baseName, count, distinctLabel, dollars, modelLabel, placesFor } from "../lib/words.js";
import { Empty, Pending, Warnings } from "../parts/basics.js";
import { Chart } from "./spend/chart.js";
import { browserToday, daysUpTo } from "./spend/days.js";
import { amount, groupedBy, rounded, summed } from "./spend/sums.js";

/** @import { Spend as Row } from "../types.js" */
/** @import { Sum } from "./spend/sums.js" */

const PERIODS = [7, 30, 90, 365];
const REFRESH_MS = 1000;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const period = new Store(30);

export function Spend() {
  const days = useStore(period);
  const loaded = useLoad(async () => {
    // Only the daemon knows which day is today in its time zone.
    const [all, today] = await Promise.all([call("ListSpend", { days }), call("ListSpend", { days: 1 })]);
    return { rows: all.spend, today: today.spend };
  }, [days]);
  useRefresh(loaded.reload);
  return html`<main class="page spend">
    <header class="actions">
      <h1>Spend</h1>
      <select
        aria-label="Period"
        value=${days}
        onChange=${withValue((value) => period.set(Number(value)))}
      >
        ${PERIODS.map((each) => html`<option value=${each}>Last ${each} days</option>`)}
      </select>
    </header>
    ${loaded.value ? html`<${Report} days=${days} ...${loaded.value} />` : html`<${Pending} of=${loaded} />`}
  </main>`;
}

/**
 * After a change to any run, at most once a second.
 * @param {() => void} reload
 */
function useRefresh(reload) {
  useEffect(() => {
    let timer = 0;
    const stop = overview.listen(() => {
      timer ||= setTimeout(() => {
        timer = 0;
        reload();
      }, REFRESH_MS);
    });
    return () => {
      stop();
      clearTimeout(timer);
    };
  }, []);
}

/** @param {{ days: number, rows: Row[], today: Row[] }} props */
function Report({ days, rows, today }) {
  if (!rows.length) {
    return html`<${Empty} title="No model has been called in the last ${days} days">
      <p>What runs cost shows here as they work. <a href=${href()}>Start a run</a></p>
    <//>`;
  }
  const total = summed(rows);
  const places = placesFor(
    [...groupedBy(rows, "model"), ...groupedBy(rows, "workspace")].map((group) => group.cost_usd),
  );
  const shown = daysUpTo(
    today[0]?.day ?? browserToday(),
    days,
    rows.map((row) => row.day),
  );
  const totals = [
    [`Last ${days} days`, amount(total, places)],
    ["Today", amount(summed(today), places)],
    ["Calls", total.calls.toLocaleString("en")],
    ["Input from cache", cachedShare(total)],
  ];
  return html`<div class="totals">
      ${totals.map(
        ([label, value]) =>
          html`<div class="card" role="group" aria-label=${label}><span class="muted small">${label}</span><strong>${value}</strong></div>`,
      )}
    </div>
    <${Chart} rows=${rows} days=${shown} />
    <${Warnings} of=${costWarnings(total)} />
    <${Table} rows=${rows} places=${places} field="model" label=${modelLabel} />
    <${Table} rows=${rows} places=${places} field="workspace" label=${baseName} />`;
}

/** @param {Sum} sum */
function costWarnings({ unpriced_calls, unconfirmed_usd }) {
  return [
    unpriced_calls &&
      `? marks ${count(unpriced_calls, "call")} to models with no known price. To price later calls, add the model under \`[pricing]\` in your settings.`,
    unconfirmed_usd && `Calls that broke off may have cost up to ${dollars(unconfirmed_usd)} more.`,
  ].filter(Boolean);
}

/** @param {Sum} sum */
function cachedShare({ cached_tokens, input_tokens }) {
  return `${Math.round((100 * cached_tokens) / (input_tokens || 1))}%`;
}

/** @param {{ rows: Row[], places: number, field: "model" | "workspace", label: (name: string) => string }} props */
function Table({ rows, places, field, label }) {
  const groups = rounded(groupedBy(rows, field), places);
  const names = groups.map(({ name }) => name);
  /** @param {number} number */
  const tokens = (number) =>
    html`<td class="figure" title=${count(number, "token")}>${COMPACT.format(number)}</td>`;
  return html`<div class="card scrolls">
    <table aria-label="By ${field}">
      <thead>
        <tr>
          <th><h2>By ${field}</h2></th>
          ${["Cost", "Calls", "Tokens in", "Cached", "Tokens out"].map((title) => html`<th class="figure">${title}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${groups.map(
          (group) => html`<tr key=${group.name}>
            <td title=${group.name}>${distinctLabel(group.name, names, label)}</td>
            <td class="figure cost">${amount(group, places)}</td>
            <td class="figure">${group.calls.toLocaleString("en")}</td>
            ${tokens(group.input_tokens)}
            <td class="figure">${cachedShare(group)}</td>
            ${tokens(group.output_tokens)}
          </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}

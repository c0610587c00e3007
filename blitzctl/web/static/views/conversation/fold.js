import { useState } from "preact/hooks";
import { html } from "../../lib/html.js";

/** @import { Children } from "../../lib/html.js" */

/**
 * Its content is rendered only while it is open. `isOpen` holds until the reader chooses.
 * @param {{ kind: string, label: Children, isOpen?: boolean, children: Children }} props
 */
export function Fold({ kind, label, isOpen = false, children }) {
  const [chosen, choose] = useState(/** @type {boolean | null} */ (null));
  const open = chosen ?? isOpen;
  /** @param {{ currentTarget: HTMLDetailsElement }} event */
  const onToggle = ({ currentTarget }) => currentTarget.open !== open && choose(currentTarget.open);
  return html`<details class="fold ${kind}" open=${open} onToggle=${onToggle}>
    <summary>${label}</summary>
    ${open && html`<div class="inside">${children}</div>`}
  </details>`;
}

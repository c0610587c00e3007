// Content that may be long, cut short until the reader asks for the rest.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { html } from "../lib/html.js";

/** @param {{ children: import("../lib/html.js").Children }} props */
export function Clamped({ children }) {
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  const [isLong, setLong] = useState(false);
  const [isOpen, setOpen] = useState(false);
  useLayoutEffect(() => {
    const frame = box.current;
    if (isOpen || !frame) return;
    const observer = new ResizeObserver(() => setLong(frame.scrollHeight > frame.clientHeight));
    observer.observe(frame.children[0]);
    return () => observer.disconnect();
  }, [isOpen]);
  // Tabbing to a link in the hidden part scrolls it.
  const onScroll = () => box.current?.scrollTop && setOpen(true);
  return html`<div class="clamped ${isOpen ? "" : "shut"} ${isLong ? "long" : ""}">
    <div ref=${box} onScroll=${onScroll}><div>${children}</div></div>
    ${
      isLong &&
      html`<button type="button" class="quiet small" aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>
        ${isOpen ? "Show less" : "Show all"}
      </button>`
    }
  </div>`;
}

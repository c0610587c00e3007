// A button that can't take a click which was meant for something else.

import { useEffect, useState } from "preact/hooks";
import { html } from "../lib/html.js";

const READING_MS = 500;

/**
 * It is disabled for a moment when it appears, and whenever `on` changes. Give as `on` whatever says what the
 * button acts on, and where it stands. Other props go to the button.
 * @param {{ on?: unknown, disabled?: boolean }} props
 */
export function SteadyButton({ on = "", disabled, ...props }) {
  const key = JSON.stringify(on);
  const [settled, setSettled] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setSettled(key), READING_MS);
    return () => {
      clearTimeout(timer);
      setSettled("");
    };
  }, [key]);
  return html`<button type="button" ...${props} disabled=${disabled || settled !== key} onClickCapture=${dropSecondClick} />`;
}

/**
 * However slow a double click is, it is one act.
 * @param {MouseEvent} event
 */
function dropSecondClick(event) {
  if (event.detail < 2) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

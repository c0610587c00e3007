import htm from "htm";
import { h } from "preact";

/** Every `${value}` in a template becomes text or a property. Nothing in the page is parsed as markup. */
export const html = htm.bind(h);

/** @typedef {import("preact").ComponentChildren} Children */

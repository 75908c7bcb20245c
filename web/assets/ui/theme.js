// This module selects the light or dark theme. It follows the system's setting unless the user has chosen a theme.

import { button } from "./controls.js";

const KEY = "millrace.theme";
const THEMES = /** @type {const} */ (["system", "light", "dark"]);

let theme = THEMES.find((name) => name === localStorage.getItem(KEY)) ?? "system";
document.documentElement.dataset.theme = theme;

function nextTheme() {
  theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(KEY, theme);
}

export const themeButton = () => button(`Theme: ${theme}`, nextTheme, { icon: theme, kind: "quiet", iconOnly: true });

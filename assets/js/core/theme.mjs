// Preferences that localStorage keeps: the colour theme, and whether the introduction was dismissed.
import { onClick } from "./controls.mjs";
import { notifyListeners } from "./url_state.mjs";

const root = document.documentElement;
const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";

root.lang = "en";
root.dataset.bsTheme = localStorage.rlvisitorTheme || systemTheme;
root.dataset.intro = localStorage.rlvisitorIntro || "";

onClick("theme", () => {
  root.dataset.bsTheme = root.dataset.bsTheme === "dark" ? "light" : "dark";
  localStorage.rlvisitorTheme = root.dataset.bsTheme;
  notifyListeners();
});

onClick("intro", (state) => {
  root.dataset.intro = state;
  localStorage.rlvisitorIntro = state;
});

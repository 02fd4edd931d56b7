// Runs before the first paint. The theme is the system's until the reader chooses one.
"use strict";
(() => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.dispatchEvent(new Event("themechange"));
  try {
    if (localStorage.theme) root.dataset.theme = localStorage.theme;
  } catch {} // storage may be forbidden, as in a sandboxed frame

  system.addEventListener("change", announce);
  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
    root.dataset.theme = dark ? "light" : "dark";
    try {
      localStorage.theme = root.dataset.theme;
    } catch {}
    announce();
  });
})();

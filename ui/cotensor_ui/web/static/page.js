// What every page does, on a server or in a report.
"use strict";
const page = (() => {
  const options = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const formats = [options, { ...options, second: "2-digit" }].map((some) => new Intl.DateTimeFormat(undefined, some));
  const withYear = new Intl.DateTimeFormat(undefined, { ...options, year: "numeric" });

  function localise(root) {
    for (const time of root.querySelectorAll("time")) {
      const date = new Date(time.dateTime);
      const format = date.getFullYear() === new Date().getFullYear() ? formats[time.dataset.precise] : withYear;
      time.title = time.textContent;
      time.textContent = format.format(date);
    }
  }

  const opened = new WeakSet();
  function settle() {
    for (const box of document.querySelectorAll(".code[data-opening]")) {
      if (opened.has(box) || !box.offsetHeight) continue;
      opened.add(box);
      box.scrollTop = box.querySelectorAll(".l")[box.dataset.opening - 1]?.offsetTop - 12;
    }
    plots.drawAll();
  }

  // A report's table has all its rows, and sorts them itself.
  function sort(heading) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const body = heading.closest("table").tBodies[0];
    const key = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.value ?? cell.querySelector("data")?.value ?? cell.textContent.trim();
    };
    const compare = (a, b) => (a === "–") - (b === "–") || sign * (isNaN(a - b) ? a.localeCompare(b) : a - b);
    const keyed = [...body.rows].map((row) => [key(row), row]).sort(([a], [b]) => compare(a, b));
    body.append(...keyed.map(([, row]) => row));
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  }

  function reveal() {
    const target = document.getElementById(location.hash.slice(1));
    for (let box = target; (box = box?.closest("details:not([open])")); ) box.open = true;
  }

  document.addEventListener("click", ({ target }) => target.matches("[data-sort]") && sort(target.closest("th")));
  document.addEventListener("toggle", settle, true);
  addEventListener("hashchange", reveal);
  reveal();
  localise(document);
  requestAnimationFrame(() => setTimeout(settle)); // after the first paint, as Plotly takes a moment to start
  return { localise, settle };
})();

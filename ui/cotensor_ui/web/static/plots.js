// Draws each figure.plot from the JSON inside it, and links the Pareto plot to its table.
"use strict";
const plots = (() => {
  const drawn = new WeakMap();
  let loading;

  function library() {
    loading ??= window.Plotly ?? new Promise((resolve, reject) => {
      const onerror = () => {
        loading = undefined;
        reject(new Error("Plotly did not load"));
      };
      document.head.append(Object.assign(document.createElement("script"), { src: document.body.dataset.plotly, onload: resolve, onerror }));
    });
    return loading;
  }

  let palette = new Map();
  function colour(name) {
    if (!palette.has(name)) {
      const probe = document.body.appendChild(document.createElement("span"));
      probe.style.color = `var(${name})`;
      palette.set(name, getComputedStyle(probe).color);
      probe.remove();
    }
    return palette.get(name);
  }

  function dressed(spec, narrow) {
    const axis = (given) => ({
      gridcolor: colour("--grid"), linecolor: colour("--border"), showline: true, zeroline: false, automargin: true,
      ...given, title: { ...given?.title, standoff: 8, font: { size: 12 } },
    });
    const { layout, select } = spec;
    const box = select.box && {
      type: "rect", layer: "below", opacity: 0.15, fillcolor: colour("--accent"), line: { width: 0 },
      ...Object.fromEntries(Object.entries(select.box).map(([end, value]) => [end, value / select[end[0]]])),
    };
    return {
      paper_bgcolor: "transparent", plot_bgcolor: "transparent", hovermode: "closest", showlegend: true,
      // Room for the usual labels and legend. Where they need more, Plotly has to draw everything twice.
      margin: { l: layout.yaxis.visible === false ? 8 : 66, r: 12, t: layout.showlegend === false ? 8 : 34, b: 46 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("--muted") },
      hoverlabel: { bgcolor: colour("--surface"), bordercolor: colour("--muted"), font: { color: colour("--text") }, align: "left" },
      modebar: { bgcolor: "transparent", color: colour("--faint"), activecolor: colour("--text"), orientation: "v" },
      // On a phone, a drag must scroll the page.
      dragmode: narrow ? false : select.axes && document.querySelector("[data-live]") ? "select" : "zoom",
      // A zoom outlives new data, but not other axes.
      uirevision: JSON.stringify([layout.xaxis?.title, layout.yaxis?.title, layout.yaxis?.type, location.search]),
      shapes: box ? [box] : [], selections: [],
      ...layout,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemwidth: 30, font: { size: 11 }, ...layout.legend },
      xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis),
    };
  }

  const rowOf = (point) => document.getElementById(`row-${point.customdata}`);
  const go = (changes) => document.dispatchEvent(new CustomEvent("filter", { detail: changes, cancelable: true }));

  function link(canvas) {
    const clear = () => document.querySelectorAll("tr.hovered").forEach((row) => row.classList.remove("hovered"));
    canvas.on("plotly_hover", ({ points }) => rowOf(points[0])?.classList.add("hovered"));
    canvas.on("plotly_unhover", clear);
    canvas.on("plotly_click", ({ points: [point] }) => {
      if (point.customdata && go({ pick: point.customdata, page: null, x0: null, x1: null, y0: null, y1: null })) {
        document.querySelector("tr.picked")?.classList.remove("picked"); // a report has no server to ask
        rowOf(point)?.classList.add("picked");
        rowOf(point)?.scrollIntoView({ block: "center" });
      }
    });
    canvas.on("plotly_selected", (selection) => {
      if (!selection?.range) return;
      const { select } = drawn.get(canvas).spec;
      const changes = { ...select.axes, page: null, pick: null };
      for (const axis of "xy") {
        const ends = selection.range[axis].map((end) => end * select[axis]).sort((a, b) => a - b);
        ends.forEach((end, at) => (changes[axis + at] = end.toPrecision(5)));
      }
      go(changes);
    });
  }

  // Rings the point of the row that the pointer or the keyboard is on.
  function ring(row) {
    const canvas = document.querySelector(".plot.linked .canvas");
    canvas?.querySelectorAll(".point.ringed").forEach((point) => point.classList.remove("ringed"));
    if (!canvas?.data || !row) return;
    const traces = canvas.querySelectorAll(".scatterlayer .trace");
    canvas.data.forEach((trace, number) => {
      const at = trace.customdata?.indexOf(row.id.slice("row-".length)) ?? -1;
      traces[number]?.querySelectorAll(".point")[at]?.classList.add("ringed");
    });
  }
  for (const type of ["pointerover", "focusin"]) {
    document.addEventListener(type, ({ target }) => ring(target.closest("tr[id^=row-]") ?? document.querySelector("tr.picked")));
  }

  async function draw(figure) {
    const canvas = figure.querySelector(".canvas");
    const text = figure.querySelector("script").textContent;
    const before = drawn.get(canvas);
    const width = canvas.offsetWidth;
    if (!width || (before?.text === text && before.palette === palette && before.width === width)) return;
    const spec = JSON.parse(text, (key, value) => ((key === "color" || key === "fillcolor") && value.startsWith("--") ? colour(value) : value));
    drawn.set(canvas, { text, spec, palette, width });
    const narrow = width < 420;
    const config = { displaylogo: false, displayModeBar: narrow ? false : "hover", showTips: false, modeBarButtons: [[...(spec.select.axes ? ["select2d"] : []), "zoom2d", "pan2d", "resetScale2d", "toImage"]] };
    await Plotly.react(canvas, spec.data, { width, height: canvas.offsetHeight, ...dressed(spec, narrow) }, config);
    if (before) return;
    if (figure.classList.contains("linked")) link(canvas);
    else canvas.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  }

  async function drawAll() {
    if (!document.querySelector("figure.plot")) return;
    try {
      await library();
    } catch {
      return; // the connection is down, and the next refresh tries again
    }
    for (const figure of document.querySelectorAll("figure.plot")) {
      if (figure.isConnected) await draw(figure);
      await new Promise((resolve) => setTimeout(resolve)); // lets the page answer the reader in between
    }
    ring(document.querySelector("tr.picked"));
  }

  document.addEventListener("themechange", () => {
    palette = new Map();
    drawAll();
  });
  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(drawAll, 100);
  });
  return { drawAll, forget: (canvas) => window.Plotly?.purge(canvas) };
})();

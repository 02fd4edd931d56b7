// Keeps a page current, and changes its filters without loading it again. The server draws it either way.
"use strict";
(() => {
  const main = document.getElementById("main");
  const banner = document.getElementById("connection");
  const PACE = 450, RETRY = 1000, SILENCE = 7000;

  const keyOf = (node) => `${node.tagName}#${node.getAttribute("id") ?? (node.control ?? node).getAttribute("name")}`;

  // Makes `old` like `fresh`, keeping the nodes that it can, and so the focus, the scrolling and the plots.
  function morph(old, fresh, navigated) {
    if (old.hasAttribute("data-keep")) return (old.style.height = fresh.style.height);
    if (!navigated && old.isEqualNode(fresh)) return;
    if (old === document.activeElement && old.matches("select") && !navigated) return; // its list may be open
    const own = (name) => name === "open" && !navigated;
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !own(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value && !own(name)) old.setAttribute(name, value);
    const value = fresh.value;
    // Elements are matched by tag, and id or name, and move only if their order changed. Text is laid in around them.
    const spare = Map.groupBy(old.children, keyOf);
    const pairs = [...fresh.childNodes].map((node) => [node, node.tagName && spare.get(keyOf(node))?.shift()]);
    for (const element of [...spare.values()].flat()) discard(element);
    let cursor = old.firstChild;
    const dropText = () => {
      while (cursor && !cursor.tagName) [cursor] = [cursor.nextSibling, cursor.remove()];
    };
    for (const [node, kept] of pairs) {
      if (!node.isEqualNode(cursor) || node.tagName) dropText();
      if (cursor && (kept === cursor || !cursor.tagName)) cursor = cursor.nextSibling;
      else old.insertBefore(kept ?? node, cursor);
      if (kept) morph(kept, node, navigated);
    }
    dropText();
    if (navigated && old.matches("input, select")) old.value = value;
  }

  function discard(node) {
    node.querySelectorAll(".canvas").forEach(plots.forget);
    node.remove();
  }

  function tell(text) {
    if (banner.textContent !== text) banner.textContent = text;
  }

  let latest, wanted = null, refreshing = false;

  async function load(url, navigated) {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    try {
      const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(30000)]) });
      if (response.status === 401) return location.reload();
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!response.ok) throw new Error(response.statusText);
      for (const inert of fresh.querySelectorAll("noscript")) inert.replaceChildren(); // the parser took it for live
      page.localise(fresh);
      const focused = document.activeElement;
      morph(main, fresh.getElementById("main"), navigated);
      if (focused !== document.activeElement) (focused.isConnected ? focused : main).focus({ preventScroll: true });
      document.title = fresh.title;
      page.settle();
      return true;
    } catch {
      if (signal.aborted) return;
      if (navigated) location.reload();
      else lost();
    }
  }

  let navigating = Promise.resolve();

  async function refresh() {
    if (refreshing) return;
    refreshing = true;
    while (wanted !== null && wanted !== main.dataset.mark) {
      await navigating;
      const asked = wanted, pause = new Promise((resolve) => setTimeout(resolve, PACE));
      if ((await load(location.href, false)) && wanted === asked) wanted = null;
      await pause;
    }
    refreshing = false;
  }

  let stream, timer;

  function close() {
    stream?.close();
    clearTimeout(timer);
    wanted = null;
  }

  function lost() {
    close();
    tell("The connection to the server is lost, so this page may be out of date. Trying again…");
    timer = setTimeout(async () => {
      if (await load(location.href, false)) listen();
    }, RETRY);
  }

  // The server repeats the mark every second, so silence means a connection that died without a word.
  function listen() {
    close();
    if (!main.dataset.live || document.hidden) return; // a browser has only six connections for all its tabs
    timer = setTimeout(lost, SILENCE);
    stream = new EventSource(main.dataset.live);
    stream.onerror = lost;
    stream.onmessage = ({ data }) => {
      clearTimeout(timer);
      timer = setTimeout(lost, SILENCE);
      tell("");
      wanted = data;
      refresh();
    };
  }

  async function navigate(url) {
    history.pushState(null, "", url);
    shown = location.search;
    if (await (navigating = load(location.href, true))) {
      const top = main.querySelector(".pager")?.closest(".card");
      if (url.searchParams.has("page") && top?.getBoundingClientRect().top < 0) top.scrollIntoView();
      else if (url.searchParams.has("pick")) main.querySelector("tr.picked")?.scrollIntoView({ block: "nearest" });
    }
  }

  if (!main.dataset.live) return;
  let shown = location.search;

  document.addEventListener("click", (event) => {
    const link = event.target.closest("main a[href]:not([download], [data-load])");
    const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey || event.button);
    if (!link || !plain || link.pathname !== location.pathname || link.hash) return;
    event.preventDefault();
    navigate(new URL(link.href));
  });
  document.addEventListener("submit", (event) => {
    if (event.target.method !== "get") return;
    event.preventDefault();
    const url = new URL(event.target.action);
    url.search = new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value));
    navigate(url);
  });
  document.addEventListener("change", ({ target }) => target.matches("form.filters select") && target.form.requestSubmit());
  document.addEventListener("filter", (event) => {
    event.preventDefault();
    const url = new URL(location);
    for (const [name, value] of Object.entries(event.detail)) {
      if (value === null) url.searchParams.delete(name);
      else url.searchParams.set(name, value);
    }
    navigate(url);
  });
  addEventListener("popstate", () => {
    if (location.search !== shown) navigating = load(location.href, true);
    shown = location.search;
  });
  document.addEventListener("visibilitychange", listen);
  addEventListener("pageshow", listen);
  addEventListener("pagehide", close);
  addEventListener("beforeunload", () => stream && (stream.onerror = null)); // leaving is no lost connection
  main.querySelector("tr.picked")?.scrollIntoView({ block: "center" });
})();

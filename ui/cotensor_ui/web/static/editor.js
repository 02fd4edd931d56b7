// The form for a new campaign: line numbers, and a preview that follows the typing.
"use strict";
(() => {
  const form = document.getElementById("draft");
  const editor = document.getElementById("editor");
  const { campaign: text, files } = form.elements;
  const PAUSE = 350;
  let timer, turn = 0, asking = Promise.resolve();

  function number() {
    const count = text.value.split("\n").length;
    text.rows = Math.max(count + 1, 16);
    editor.firstElementChild.textContent = Array.from({ length: count }, (_, at) => at + 1).join("\n");
    text.ariaInvalid = Boolean(editor.dataset.line);
  }

  function complain(words) {
    const box = Object.assign(document.createElement("div"), { className: "callout bad", textContent: words });
    document.getElementById("fault").replaceChildren(box);
  }

  async function send() {
    const body = new FormData(form);
    body.delete("files");
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
  }

  async function ask(mine) {
    if (mine !== turn) return;
    try {
      let [response, fresh] = await send();
      if (response.status === 403) { // after a new sign-in, the refusal's own page has the value that now counts
        form.elements.csrf.value = fresh.querySelector("[name=csrf]").value;
        [response, fresh] = await send();
      }
      if (mine !== turn) return;
      if (!response.ok) return complain(fresh.querySelector("[role=alert]")?.textContent ?? "You are no longer signed in. Sign in in another tab.");
      const folds = [document, fresh].map((root) => root.querySelectorAll("#preview details"));
      if (folds[0].length === folds[1].length) folds[1].forEach((fold, at) => (fold.open = folds[0][at].open));
      for (const id of ["fault", "attached", "preview"]) document.getElementById(id).replaceChildren(...fresh.getElementById(id).childNodes);
      const { line } = fresh.getElementById("editor").dataset;
      if (line) editor.dataset.line = line;
      else delete editor.dataset.line;
      editor.style.setProperty("--line", line ?? 0);
      number();
    } catch {
      complain("The server does not answer. Your text is still here.");
    }
  }

  // One request at a time, and only for the latest text.
  function preview() {
    clearTimeout(timer);
    const mine = ++turn;
    return (asking = asking.then(() => ask(mine)));
  }

  function jump() {
    const lines = text.value.split("\n").slice(0, editor.dataset.line ?? 1);
    const end = lines.join("\n").length;
    text.focus();
    text.setSelectionRange(end - lines.at(-1).length, end);
  }

  form.addEventListener("input", ({ target }) => {
    if (target === files) return;
    number();
    clearTimeout(timer);
    timer = setTimeout(preview, PAUSE);
  });
  files.addEventListener("change", () => {
    if ([...files.files].reduce((sum, file) => sum + file.size, 0) <= files.dataset.most) return form.submit();
    files.value = "";
    complain(`An upload may have at most ${files.dataset.most / 2 ** 20} MiB. Run a larger model with cotensor run --server.`);
  });
  let checked = false;
  form.addEventListener("submit", async (event) => {
    if (checked) return (checked = false);
    event.preventDefault();
    await preview();
    if (document.querySelector("#fault .callout")) return jump();
    if (event.submitter?.value !== "start") return;
    checked = true;
    form.requestSubmit(event.submitter);
  });
  form.addEventListener("click", ({ target }) => target.matches("[data-jump]") && jump());
  addEventListener("pageshow", () => setTimeout(() => text.value !== text.defaultValue && (number(), preview()))); // after Back
  number();
})();

// What makes the pages live. Every page also works without it.
"use strict";
(() => {
  const root = document.documentElement;
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const isPoll = (event) => event.detail.elt?.id === "poll" || event.detail.requestConfig?.elt.id === "poll";
  let paused = false;
  let keepInput = false;
  let polled = false; // The swap that is under way is a poll's.
  let unannounced = null; // Where the answer to the form that was just sent would say that it was refused.
  let notes = []; // The note fields from before a swap, each with whether the focus was in its form.
  let overtaken = false; // An action was sent after the poll that is on its way, so that poll's answer is stale.

  // Polling. It rests while the tab is hidden or text is selected, and a swap leaves the operator's work alone.

  const reading = () => !getSelection().isCollapsed && one("#app").contains(getSelection().anchorNode);
  const inUse = (node) =>
    node.matches?.(".row") && (node.matches(":focus-within") || node.querySelector("input:checked, details[open]"));

  function showLiveness() {
    one("#live").setAttribute("aria-pressed", paused);
    const resting = one("#live").classList.toggle("resting", paused || reading());
    one("#live-word").textContent = resting ? "Paused" : root.classList.contains("offline") ? "Offline" : "Live";
  }

  Object.assign(Idiomorph.defaults.callbacks, {
    beforeNodeMorphed(old) {
      // A form keeps its id too: if its answer was lost, sending it again must count as a repeat.
      const typedIn = old.matches?.("input:not([type=hidden]), textarea, select, [name=form_id]");
      // An open form acts on what was there when it was opened, or is refused.
      if (polled && old.matches?.("details[open] :is([name=seen], [name=revision])")) return false;
      return !old.matches?.(".plot, .legend, .chart-when, #live") && !(keepInput && typedIn);
    },
    beforeAttributeUpdated: (name) => !(keepInput && name === "open"),
    beforeNodeRemoved(node) {
      if (!(keepInput && inUse(node))) return true;
      node.classList.add("kept");
      return false;
    },
  });

  document.addEventListener("htmx:beforeRequest", (event) => {
    overtaken = !isPoll(event);
    if (isPoll(event) && (document.hidden || paused || reading() || one("form.htmx-request"))) event.preventDefault();
  });
  document.addEventListener("htmx:beforeSwap", (event) => {
    // After a refusal, too, what was typed must stay so that it can be corrected.
    polled = isPoll(event);
    if (event.detail.requestConfig.verb === "post") unannounced = "#form-errors, [data-refusal]";
    keepInput = polled || event.detail.xhr.getResponseHeader("Queueops-Refused") !== null;
    notes = keepInput ? all("#main [name=note]").map((note) => [note, note.form.contains(document.activeElement)]) : [];
    if (isPoll(event) && (overtaken || reading())) event.detail.shouldSwap = false;
    if (event.detail.shouldSwap && !event.detail.serverResponse.includes('id="app"')) {
      // Something in between answered, such as a proxy with its own login page.
      event.detail.shouldSwap = false;
      location.reload();
    }
  });
  document.addEventListener("htmx:afterSwap", showSelection);
  // A refusal takes the focus, which also brings it into view.
  document.addEventListener("htmx:afterSettle", () => {
    if (polled || unannounced === null) return;
    one(unannounced)?.focus();
    unannounced = null;
  });
  // When somebody else acts first, the form goes. The note stays, and so do the keys that are still being typed.
  document.addEventListener("htmx:afterSwap", () => {
    const unsent = one("#unsent");
    for (const [note, focused] of notes.splice(0)) {
      if (!unsent || !note.value || (note.isConnected && !note.closest(".kept"))) continue;
      if (note.value.trim() === one("#overtaken [data-note]")?.dataset.note) continue; // Only its answer was lost.
      unsent.value = unsent.value ? `${unsent.value}\n${note.value}` : note.value;
      note.value = "";
      if (focused) unsent.focus();
      one("#overtaken").scrollIntoView({ block: "nearest" });
    }
  });
  document.addEventListener("selectionchange", showLiveness);
  document.addEventListener("visibilitychange", () => document.hidden || !one("#poll") || htmx.trigger("#poll", "wake"));

  // A login that has expired, or has been renewed in another tab, must not cost the operator what they have typed.
  const hasTyped = () => all("#main form[method=post] :is(input:not([type=hidden]), textarea), #unsent").some(
    (field) => field.value !== field.defaultValue && !field.matches("[type=checkbox], [type=radio]"),
  );
  const showNotice = (template) => one("#notice").replaceChildren(one(template).content.cloneNode(true));

  function keepFormAfterLogin(event) {
    const [login, token] = ["Login", "Token"].map((name) => event.detail.xhr.getResponseHeader(`Queueops-${name}`));
    if (login && (hasTyped() || !isPoll(event))) {
      event.preventDefault();
      if (!one("#notice .logged-out")) showNotice("#logged-out");
      one("#notice a").href = login;
    } else if (token) {
      event.preventDefault();
      event.stopPropagation(); // Under DEBUG, django-htmx would put the refusal in place of the page.
      for (const field of all("[name=csrfmiddlewaretoken]")) field.value = token;
      showNotice("#out-of-date");
    } else {
      one("#notice .logged-out")?.remove();
    }
  }
  document.addEventListener("htmx:beforeOnLoad", keepFormAfterLogin, { capture: true });
  document.addEventListener("htmx:afterRequest", (event) => {
    const { xhr } = event.detail;
    if (xhr.getResponseHeader("Queueops-Login")) {
      if (isPoll(event)) showTrouble("You are logged out.", event);
    } else if (xhr.status && !xhr.getResponseHeader("Queueops-Token")) {
      showTrouble(xhr.status < 400 ? "" : `The server answered with error ${xhr.status}.`, event);
    }
  });
  for (const failure of ["htmx:sendError", "htmx:timeout"]) {
    document.addEventListener(failure, (event) => showTrouble("The server cannot be reached.", event));
  }

  let lastAnswer = new Date();
  function showTrouble(trouble, event) {
    if (!trouble) lastAnswer = new Date();
    if (trouble && !isPoll(event)) {
      // An action's failure must outlast the next good poll.
      showNotice("#failed-action");
      one("#notice span").prepend(`${trouble} `);
      return;
    }
    root.classList.toggle("offline", Boolean(trouble));
    if (one("#live")) showLiveness();
    one("#banner").hidden = !trouble;
    one("#banner span").textContent = `${trouble} This page is as of ${lastAnswer.toLocaleTimeString()}. Trying again…`;
  }

  // Selecting rows

  function showSelection() {
    const boxes = all(".row > input[name=id]");
    const chosen = boxes.filter((box) => box.checked).length;
    for (const label of all("[data-selected]")) label.textContent = chosen ? `${chosen} selected` : "Selected";
    for (const button of all("[data-needs-selection]")) button.disabled = !chosen && one(".scope").value === "selected";
    for (const box of all("[data-select-all]")) {
      box.checked = chosen > 0 && chosen === boxes.length;
      box.indeterminate = chosen > 0 && chosen < boxes.length;
    }
  }

  document.addEventListener("change", ({ target }) => {
    if (target.matches("[data-select-all]")) for (const box of all(".row > input[name=id]")) box.checked = target.checked;
    if (target.matches("[data-select-all], [name=id]")) one(".scope").value = "selected";
    showSelection();
  });

  // Buttons and keys

  const commands = {
    help: () => one("#shortcuts").showModal(),
    dismiss: () => one("#notice").replaceChildren(),
    pause() {
      paused = !paused;
      showLiveness();
    },
    theme() {
      const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
      root.dataset.theme = dark ? "light" : "dark";
      document.cookie = `queueops_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
      document.dispatchEvent(new Event("queueops:theme"));
    },
    async copy(button) {
      const text = button.closest(".card").querySelector("pre");
      // The clipboard is closed to pages served over plain HTTP; there the text is selected instead.
      if (!navigator.clipboard) return getSelection().selectAllChildren(text);
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    },
  };

  function closePops(except) {
    for (const pop of all(".pop[open]")) pop.open = pop.contains(except);
  }

  // A form that opens low on the page must not have its button below the fold.
  const showPop = ({ target }) => target.matches(".pop[open]") && target.querySelector("form").scrollIntoView({ block: "nearest" });
  document.addEventListener("toggle", showPop, { capture: true });

  document.addEventListener("click", (event) => {
    closePops(event.target);
    const button = event.target.closest("[data-command]");
    if (!button) return;
    event.preventDefault();
    commands[button.dataset.command](button);
  });

  function step(by) {
    const links = all("a.row-title");
    const here = links.findIndex((link) => link.closest(".row").contains(document.activeElement));
    links[Math.max(0, Math.min(links.length - 1, here + by))]?.focus();
  }

  const keys = {
    "?": commands.help,
    p: commands.pause,
    t: commands.theme,
    j: () => step(1),
    k: () => step(-1),
    x: () => document.activeElement.closest(".row")?.querySelector("input[name=id]")?.click(),
    "/": () => (one("#search") ? one("#search").focus() : location.assign(`${one("[data-key=j]").href}#search`)),
  };
  let going = false;

  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      closePops(null);
      commands.dismiss();
    }
    const typing = event.target.closest("input:not([type=checkbox]), textarea, select, dialog[open]");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const act = going ? () => all("[data-key]").find((link) => link.dataset.key === event.key)?.click() : keys[event.key];
    going = !going && event.key === "g";
    if (!act) return;
    event.preventDefault();
    act();
  });

  // The address names this tab's notice, and has done its work.
  const address = new URL(location);
  if (address.searchParams.has("notice")) {
    address.searchParams.delete("notice");
    history.replaceState(history.state, "", address);
  }

  // Back fetches the enqueue form anew, and the browser fills in what was sent. With its old id it counts as a repeat.
  document.addEventListener("htmx:beforeRequest", ({ target }) => {
    if (target.id === "enqueue") history.replaceState({ sentAs: target.elements.form_id.value }, "");
  });
  // A reload empties the form, which is then a new one.
  const cameBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  if (history.state?.sentAs && cameBack) one("#enqueue [name=form_id]")?.setAttribute("value", history.state.sentAs);
  if (history.state?.sentAs && !cameBack) history.replaceState(null, "");

  root.classList.add("scripted");
  showSelection();
  const here = one(".sidebar [aria-current]");
  if (here) one(".sidebar nav").scrollLeft = here.offsetLeft - 80;
})();
